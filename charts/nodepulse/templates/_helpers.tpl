{{/*
Templates that describe one component take (dict "root" $ "component" NAME), with optional extras that each names.
The components are agent, controller, responder, the Jobs update-crd, validate and cleanup, and monitoring, priority and view.
*/}}

{{- define "nodepulse.prefix" -}}
{{- $default := ternary .Release.Name (printf "%s-nodepulse" .Release.Name) (contains "nodepulse" .Release.Name) -}}
{{- .Values.fullnameOverride | default $default | trunc 48 | trimSuffix "-" -}}
{{- end }}

{{/*
Takes (list SWITCH), for a switch that is on by default. It may be missing, because `helm upgrade --reuse-values` takes
the defaults of the release that is installed.
*/}}
{{- define "nodepulse.isOn" -}}
{{- if dig "enabled" true (first . | default dict) }}true{{ end }}
{{- end }}

{{- define "nodepulse.name" -}}
{{ include "nodepulse.prefix" .root }}-{{ .component }}
{{- end }}

{{- define "nodepulse.selector" -}}
app.kubernetes.io/name: nodepulse
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- with .component }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{/* Extra: "labels". The selector's labels win over the user's. */}}
{{- define "nodepulse.labels" -}}
{{- $standard := dict
  "app.kubernetes.io/version" .root.Chart.AppVersion
  "app.kubernetes.io/managed-by" .root.Release.Service
  "helm.sh/chart" (printf "%s-%s" .root.Chart.Name .root.Chart.Version | replace "+" "_") -}}
{{- $selector := include "nodepulse.selector" . | fromYaml -}}
{{- merge $selector (.labels | default dict) (.root.Values.commonLabels | default dict) $standard | toYaml -}}
{{- end }}

{{/* Extras: "labels"; "hook", the Helm events that the object exists for; "hookWeight"; "showsLog", for a Job. */}}
{{- define "nodepulse.clusterMetadata" -}}
name: {{ include "nodepulse.name" . }}
labels: {{- include "nodepulse.labels" . | nindent 2 }}
{{- with .hook }}
annotations:
  helm.sh/hook: {{ . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  helm.sh/hook-weight: {{ $.hookWeight | default 0 | quote }}
  {{- if $.showsLog }}
  helm.sh/hook-output-log-policy: hook-failed
  {{- end }}
{{- end }}
{{- end }}

{{- define "nodepulse.metadata" -}}
{{ include "nodepulse.clusterMetadata" . }}
namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{/* Extra: "values", which is .Values.agent or .Values.controller. */}}
{{- define "nodepulse.podMetadata" -}}
labels: {{- include "nodepulse.labels" (merge (dict "labels" .values.podLabels) .) | nindent 2 }}
{{- with .values.podAnnotations }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What every Pod's spec has. Extra: "values". */}}
{{- define "nodepulse.podSpec" -}}
serviceAccountName: {{ include "nodepulse.name" . }}
enableServiceLinks: false
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.values $field }}
{{ $field }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{/* What every container has. Extra: "values". */}}
{{- define "nodepulse.container" -}}
{{- $image := .root.Values.image -}}
{{- $repository := required "set image.repository to where you pushed the nodepulse image: docs/install.md shows how to build it" $image.repository -}}
name: {{ .component }}
{{- if $image.digest }}
image: {{ printf "%s@%s" $repository $image.digest | quote }}
{{- else }}
image: {{ printf "%s:%s" $repository ($image.tag | default .root.Chart.AppVersion) | quote }}
{{- end }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- with .values.resources }}
resources: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "nodepulse.logArgs" -}}
- --log-format={{ .Values.log.format }}
- --log-level={{ .Values.log.level }}
{{- end }}

{{/* Takes (dict "port" PORT "host" HOST), where the host may be empty for the Pod's address. */}}
{{- define "nodepulse.endpoints" -}}
{{- $target := dict "port" "metrics" }}
{{- with .host }}{{ $_ := set $target "host" . }}{{ end -}}
ports:
  - {name: metrics, containerPort: {{ .port }}}
# The readiness probe's first try comes too early, and this spares each step of a rollout the wait for its second.
startupProbe:
  httpGet: {{ merge (dict "path" "/healthz") $target | toJson }}
  periodSeconds: 1
  timeoutSeconds: 10
  failureThreshold: 120
livenessProbe:
  httpGet: {{ merge (dict "path" "/healthz") $target | toJson }}
  # An overloaded node is when nodepulse is needed most, so restarts are reluctant.
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {{ merge (dict "path" "/readyz") $target | toJson }}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{/* The security context of everything but the agent. It meets the restricted Pod Security Standard. */}}
{{- define "nodepulse.restricted" -}}
runAsNonRoot: true
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}
