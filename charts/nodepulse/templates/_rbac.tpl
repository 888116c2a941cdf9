{{/*
A component's ServiceAccount and rights. Extra: "rights", YAML with any of:
  cluster:      rules for everywhere
  namespace:    rules for the release's namespace
  events:       rules for the namespace `default`, where Events about Nodes live
  pods:         rules for the namespace that controller.podNamespace names
  remediation:  selectors of other ClusterRoles, whose rules Kubernetes copies
*/}}
{{- define "nodepulse.rbac" -}}
{{- $rights := fromYaml .rights }}
{{- with $rights.Error }}{{ fail . }}{{ end }}
{{- $subject := dict "kind" "ServiceAccount" "name" (include "nodepulse.name" .) "namespace" .root.Release.Namespace -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "nodepulse.metadata" . | nindent 2 }}
{{- range $scope, $rules := $rights }}
{{- $isClusterWide := has $scope (list "cluster" "remediation") }}
{{- $kind := ternary "ClusterRole" "Role" $isClusterWide }}
{{- $metadata := include (ternary "nodepulse.clusterMetadata" "nodepulse.metadata" $isClusterWide) $ | fromYaml }}
{{- if has $scope (list "events" "pods" "remediation") }}
{{- $_ := set $metadata "name" (printf "%s-%s" $metadata.name $scope) }}
{{- end }}
{{- with get (dict "events" "default" "pods" $.root.Values.controller.podNamespace) $scope }}
{{- $_ := set $metadata "namespace" . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
{{- if eq $scope "remediation" }}
aggregationRule:
  clusterRoleSelectors: {{- toYaml $rules | nindent 4 }}
{{- else }}
rules: {{- toYaml $rules | nindent 2 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }}}
subjects: {{- list $subject | toYaml | nindent 2 }}
{{- end }}
{{- end }}

{{/* Selects the ClusterRoles in which remediators offer their objects to NodeHealthCheck. */}}
{{- define "nodepulse.remediatorRoles" -}}
- matchLabels: {rbac.ext-remediation/aggregate-to-ext-remediation: "true"}
{{- end }}
