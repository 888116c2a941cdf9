{{/*
Every policy that the release ships, as JSON: {"items": [{"source": VALUE, "name": NAME, "policy": OBJECT}]}. The source
is the value that it comes from: catalogue, recipes or policies. The first two are also folders of the chart, which
scripts/generate fills from the repository's examples.
*/}}
{{- define "nodepulse.shipped" -}}
{{- $library := dict "catalogue" dict "recipes" dict }}
{{- range $source, $entries := $library }}
  {{- range $path, $_ := $.Files.Glob (print $source "/*.yaml") }}
    {{- $_ := set $entries (base $path | trimSuffix ".yaml") ($.Files.Get $path) }}
  {{- end }}
{{- end }}

{{- $chosen := list }}
{{- range $source, $entries := $library }}
  {{- range $name, $choice := get $.Values $source | default dict }}
    {{- $other := ternary "recipes" "catalogue" (eq $source "catalogue") }}
    {{- if and (not (hasKey $entries $name)) (hasKey (get $library $other) $name) }}
      {{- fail (printf "%s.%s: set %s.%s instead; the catalogue only reports, and recipes change nodes" $source $name $other $name) }}
    {{- else if not (hasKey $entries $name) }}
      {{- fail (printf "%s.%s: there is no such example; choose from %s" $source $name (keys $entries | sortAlpha | join ", ")) }}
    {{- end }}
    {{- if or $choice (kindIs "map" $choice) }}
      {{- $entry := dict "source" $source "name" $name "policies" list "fields" (ternary $choice dict (kindIs "map" $choice)) }}
      {{- range get $entries $name | splitList "\n---\n" }}
        {{- $_ := set $entry "policies" (append $entry.policies (fromYaml .)) }}
      {{- end }}
      {{- $chosen = append $chosen $entry }}
    {{- end }}
  {{- end }}
{{- end }}

{{- include "nodepulse.followRenames" $chosen }}
{{- $items := list }}
{{- range $entry := $chosen }}
  {{- include "nodepulse.tune" $entry }}
  {{- range .policies }}
    {{- $items = append $items (dict "source" $entry.source "name" $entry.name "policy" .) }}
  {{- end }}
{{- end }}
{{- range $name, $spec := .Values.policies }}
  {{- if not (kindIs "invalid" $spec) }}
    {{- $policy := dict "apiVersion" "nodepulse.io/v1alpha1" "kind" "NodeConditionPolicy" "metadata" (dict "name" $name) "spec" $spec }}
    {{- $items = append $items (dict "source" "policies" "name" $name "policy" $policy) }}
  {{- end }}
{{- end }}

{{- $taken := dict }}
{{- range $items }}
  {{- $value := printf "%s.%s" .source .name }}
  {{- with get $taken .policy.metadata.name }}
    {{- fail (printf "%s: %s has the same name; remove one of them" . $value) }}
  {{- end }}
  {{- $_ := set $taken .policy.metadata.name $value }}
{{- end }}
{{- include "nodepulse.checkConditions" $items }}
{{- range $chosen }}
  {{- include "nodepulse.checkValues" (dict "entry" . "values" $.Values) }}
  {{- include "nodepulse.checkTriggers" (dict "entry" . "shipped" $items "library" $library) }}
{{- end }}
{{- toJson (dict "items" $items) }}
{{- end }}

{{/* The shipped policies as YAML documents, with the chart's labels. */}}
{{- define "nodepulse.policyManifests" -}}
{{- range (include "nodepulse.shipped" . | fromJson).items }}
{{- $labels := include "nodepulse.labels" (dict "root" $) | fromYaml }}
{{- $_ := set .policy.metadata "labels" (merge $labels (.policy.metadata.labels | default dict)) }}
---
{{ toYaml .policy }}
{{- end }}
{{- end }}
