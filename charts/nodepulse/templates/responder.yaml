{{- if dig "enabled" false (.Values.podNetwork | default dict) }}
{{- /* It runs wherever an agent does. */}}
{{- $values := pick .Values.agent "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- $_ := set $values "resources" (dict "requests" (dict "cpu" "5m" "memory" "8Mi") "limits" (dict "memory" "32Mi")) }}
{{- $_ := mergeOverwrite $values (pick .Values.podNetwork "podLabels" "podAnnotations") }}
{{- $this := dict "root" $ "component" "responder" "values" $values }}
{{- include "nodepulse.rbac" (dict "root" $ "component" "responder" "rights" "{}") }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "nodepulse.metadata" $this | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "nodepulse.selector" $this | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ .Values.agent.maxUnavailable }}}
  template:
    metadata: {{- include "nodepulse.podMetadata" $this | nindent 6 }}
    spec:
      {{- include "nodepulse.podSpec" $this | nindent 6 }}
      automountServiceAccountToken: false
      # It has no readiness probe: a Pod that is not Ready is nobody's peer, and so could not be found to be cut off.
      containers:
        - {{- include "nodepulse.container" $this | nindent 10 }}
          args: [responder, --socket=/control/socket]
          ports: [{name: ping, containerPort: 20292, protocol: UDP}]
          securityContext: {{- include "nodepulse.restricted" $ | nindent 12 }}
          volumeMounts: [{name: control, mountPath: /control}]
      # The agent finds the socket by this volume's name.
      volumes: [{name: control, emptyDir: {}}]
{{- end }}
