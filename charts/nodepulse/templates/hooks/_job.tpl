{{/*
"true" if whatever renders the chart will also run its hooks. Applied like other objects, they would clean up at install,
leave their rights behind and refuse the next image.

Helm, Flux and Argo CD tell a chart which kinds the cluster serves. `helm template` alone knows only API versions.
*/}}
{{- define "nodepulse.runsHooks" -}}
{{- $choice := .Values.hooks | default "Auto" }}
{{- if or (eq $choice "Always") (and (eq $choice "Auto") (.Capabilities.APIVersions.Has "batch/v1/Job")) }}true{{ end }}
{{- end }}

{{/*
A Job that runs nodepulse once, with rights that last as long as it does. Extras: "hook" and "args"; and optionally
"rights", "retries", "finalExitCodes" after which it is not tried again, "configMap" to mount at /input, and "placement",
which replaces values of the controller's. Any other end of its Pod is tried again, as when a repair reboots its node.
*/}}
{{- define "nodepulse.hookJob" -}}
{{- if include "nodepulse.runsHooks" .root }}
{{- /* It must start even if nodepulse has cordoned every node that could run it. */}}
{{- $values := include "nodepulse.controllerValues" (dict "root" .root "toleratesCordon" true) | fromYaml }}
{{- range $field, $value := .placement }}{{ $_ := set $values $field $value }}{{ end }}
{{- $this := merge (dict "values" $values) . }}
{{- $before := merge (dict "hookWeight" -1) $this -}}
{{ include "nodepulse.rbac" (merge (dict "rights" (.rights | default "{}")) $before) }}
{{- /* The release's own quota does not exist before it is installed, or after it is deleted. */}}
{{- include "nodepulse.priorityQuota" (merge (dict "classes" (list $values.priorityClassName)) $before) }}
{{- with .configMap }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "nodepulse.metadata" $before | nindent 2 }}
data: {{- toYaml . | nindent 2 }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "nodepulse.metadata" (merge (dict "showsLog" true) $this) | nindent 2 }}
spec:
  backoffLimit: {{ ternary .retries 3 (hasKey . "retries") }}
  {{- with .finalExitCodes }}
  podFailurePolicy:
    rules: [{action: FailJob, onExitCodes: {operator: In, values: {{ toJson . }}}}]
  {{- end }}
  template:
    metadata: {{- include "nodepulse.podMetadata" $this | nindent 6 }}
    spec:
      {{- include "nodepulse.podSpec" $this | nindent 6 }}
      restartPolicy: Never
      containers:
        - {{- include "nodepulse.container" $this | nindent 10 }}
          args: {{- toYaml .args | nindent 12 }}
          {{- with $this.values.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext: {{- include "nodepulse.restricted" .root | nindent 12 }}
          {{- if .configMap }}
          volumeMounts: [{name: input, mountPath: /input, readOnly: true}]
      volumes: [{name: input, configMap: {name: {{ include "nodepulse.name" $this }}}}]
          {{- end }}
{{- end }}
{{- end }}
