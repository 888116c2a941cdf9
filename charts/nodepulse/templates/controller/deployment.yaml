{{- $controller := .Values.controller }}
{{- $this := dict "root" $ "component" "controller" "values" (include "nodepulse.controllerValues" (dict "root" $) | fromYaml) -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "nodepulse.metadata" $this | nindent 2 }}
spec:
  replicas: {{ $controller.replicas }}
  selector:
    matchLabels: {{- include "nodepulse.selector" $this | nindent 6 }}
  template:
    metadata: {{- include "nodepulse.podMetadata" $this | nindent 6 }}
    spec:
      {{- include "nodepulse.podSpec" $this | nindent 6 }}
      {{- if not $controller.affinity }}
      affinity:
        podAntiAffinity:
          # Preferred, so that every replica starts on a one-node cluster too.
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "nodepulse.selector" $this | nindent 20 }}
      {{- end }}
      containers:
        - {{- include "nodepulse.container" $this | nindent 10 }}
          args:
            - controller
            - --lease-namespace={{ .Release.Namespace }}
            - --max-disrupted-nodes={{ $controller.maxDisruptedNodes }}
            - --orphan-grace-seconds={{ $controller.orphanGraceSeconds }}
            - --listen=$(POD_IP):{{ $controller.port }}
            {{- with $controller.podNamespace }}
            - --pod-namespace={{ . }}
            - --pod-guard-image={{ (include "nodepulse.container" $this | fromYaml).image }}
            {{- end }}
            {{- if dig "enabled" false (.Values.podNetwork | default dict) }}
            - --responders=app.kubernetes.io/instance={{ .Release.Name }},app.kubernetes.io/component=responder
            {{- end }}
            {{- include "nodepulse.logArgs" $ | nindent 12 }}
            {{- with $controller.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- with $controller.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- include "nodepulse.endpoints" (dict "port" $controller.port) | nindent 10 }}
          securityContext: {{- include "nodepulse.restricted" $ | nindent 12 }}
