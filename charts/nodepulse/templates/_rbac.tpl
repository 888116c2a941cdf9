{{/*
A component's ServiceAccount and rights. Extra: "rights", YAML with up to three lists of rules:
  cluster:    everywhere
  namespace:  in the release's namespace
  events:     in the namespace `default`, where Events about Nodes live
*/}}
{{- define "nodepulse.rbac" -}}
{{- $rights := fromYaml .rights }}
{{- with $rights.Error }}{{ fail . }}{{ end }}
{{- $subject := dict "kind" "ServiceAccount" "name" (include "nodepulse.name" .) "namespace" .root.Release.Namespace -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "nodepulse.metadata" . | nindent 2 }}
{{- range $scope, $rules := $rights }}
{{- $kind := ternary "ClusterRole" "Role" (eq $scope "cluster") }}
{{- $metadata := include (ternary "nodepulse.clusterMetadata" "nodepulse.metadata" (eq $scope "cluster")) $ | fromYaml }}
{{- if eq $scope "events" }}
{{- $_ := mergeOverwrite $metadata (dict "namespace" "default" "name" (printf "%s-events" $metadata.name)) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }}}
subjects: {{- list $subject | toYaml | nindent 2 }}
{{- end }}
{{- end }}
