{{- if .Values.controller.disruptionBudget.enabled }}
{{- $this := dict "root" $ "component" "controller" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "nodepulse.metadata" $this | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "nodepulse.selector" $this | nindent 6 }}
{{- end }}
