{{- range $name, $spec := .Values.policies }}
{{- if not (kindIs "invalid" $spec) }}
---
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: {{ $name | quote }}
  labels: {{- include "nodepulse.labels" (dict "root" $) | nindent 4 }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- end }}
