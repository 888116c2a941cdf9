{{- if .Values.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "nodepulse.metadata" (dict "root" $ "component" "monitoring" "labels" .Values.dashboard.labels) | nindent 2 }}
data:
  nodepulse.json: | {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
