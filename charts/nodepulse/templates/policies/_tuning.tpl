{{/*
Applies the user's fields to an entry of `catalogue` or `recipes`. These templates print nothing: they change their
argument. An entry is (dict "source" VALUE "name" NAME "policies" OBJECTS "fields" FIELDS).
*/}}

{{/*
A field replaces the spec's own, with two exceptions. A map under probes, conditions or actions tunes that list, by name.
The budget is merged, so that changing one limit does not remove the others.
*/}}
{{- define "nodepulse.tune" -}}
{{- $nameFields := dict "probes" "name" "conditions" "type" "actions" "name" }}
{{- range $field, $value := deepCopy .fields }}
  {{- if and (hasKey $nameFields $field) (kindIs "map" $value) }}
    {{- include "nodepulse.tuneList" (dict "entry" $ "list" $field "nameField" (get $nameFields $field) "changes" $value) }}
  {{- else if eq $field "budget" }}
    {{- range $.policies }}{{ include "nodepulse.overlay" (list .spec (dict $field $value)) }}{{ end }}
  {{- else }}
    {{- range $.policies }}{{ $_ := set .spec $field $value }}{{ end }}
  {{- end }}
{{- end }}
{{- /* A dropped probe leaves the conditions that name it. */}}
{{- range $probe, $change := ternary .fields.probes dict (kindIs "map" .fields.probes) }}
  {{- range ternary $.policies list (eq (toJson $change) "false") }}
    {{- range .spec.conditions }}
      {{- $_ := set . "probes" (without .probes $probe) }}
      {{- if not .probes }}
        {{- fail (printf "%s.%s.probes.%s: the condition %s would have no probe left; drop it too, or give it other probes" $.source $.name $probe .type) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes (dict "entry" ENTRY "list" FIELD "nameField" FIELD "changes" {NAME: false or fields}). */}}
{{- define "nodepulse.tuneList" -}}
{{- $names := list }}
{{- range $policy := .entry.policies }}
  {{- $kept := list }}
  {{- range $item := get $policy.spec $.list | default list }}
    {{- $name := get $item $.nameField }}
    {{- $names = append $names $name }}
    {{- $change := index $.changes $name }}
    {{- if kindIs "map" $change }}
      {{- $path := printf "%s.%s.%s.%s" $.entry.source $.entry.name $.list $name }}
      {{- range $change.unset }}
        {{- include "nodepulse.unset" (dict "object" $item "field" . "path" $path) }}
      {{- end }}
      {{- /* A trigger has either anyOf or allOf, so it cannot be merged. */}}
      {{- if $change.when }}{{ $_ := unset $item "when" }}{{ end }}
      {{- include "nodepulse.overlay" (list $item (omit $change "unset" "add")) }}
    {{- end }}
    {{- if ne (toJson $change) "false" }}{{ $kept = append $kept $item }}{{ end }}
  {{- end }}
  {{- if hasKey $policy.spec $.list }}{{ $_ := set $policy.spec $.list $kept }}{{ end }}
{{- end }}

{{- range $name, $change := .changes }}
  {{- $path := printf "%s.%s.%s.%s" $.entry.source $.entry.name $.list $name }}
  {{- $adds := and (kindIs "map" $change) $change.add }}
  {{- if and $adds (has $name $names) }}
    {{- fail (printf "%s: the example has one of that name already; remove `add` to change it, or choose another name" $path) }}
  {{- else if $adds }}
    {{- $spec := (first $.entry.policies).spec }}
    {{- $item := set (omit $change "unset" "add" | deepCopy) $.nameField $name }}
    {{- $_ := set $spec $.list (append (get $spec $.list | default list) $item) }}
  {{- else if not (or (has $name $names) (kindIs "invalid" $change)) }}
    {{- fail (printf "%s: the example has none of that name; it has %s. To add one, give it `add: true`" $path (join ", " $names | default "none")) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes (list OBJECT FIELDS). Maps are merged, null removes a field, and anything else replaces it. */}}
{{- define "nodepulse.overlay" -}}
{{- $object := first . }}
{{- range $field, $value := last . | deepCopy }}
  {{- if kindIs "invalid" $value }}
    {{- $_ := unset $object $field }}
  {{- else if and (kindIs "map" $value) (kindIs "map" (get $object $field)) }}
    {{- include "nodepulse.overlay" (list (get $object $field) $value) }}
  {{- else }}
    {{- $_ := set $object $field $value }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
Takes (dict "object" OBJECT "field" "a.b" "path" VALUE). null does the same, but a null in values is lost on the way
through `helm upgrade --reuse-values`, or through `kubectl apply` of a HelmRelease or an Application.
*/}}
{{- define "nodepulse.unset" -}}
{{- $parent := .object }}
{{- $steps := splitList "." .field }}
{{- range $index, $step := $steps }}
  {{- if not (and (kindIs "map" $parent) (hasKey $parent $step)) }}
    {{- fail (printf "%s.unset: the example does not set %s; take it out of the list" $.path $.field) }}
  {{- else if eq (add1 $index | int) (len $steps) }}
    {{- $_ := unset $parent $step }}
  {{- else }}
    {{- $parent = get $parent $step }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
Takes the entries, not yet tuned. Where one renames a condition, every example's triggers get the new name. Several
entries may report one type, as the clouds' do, and a trigger can follow them only if they agree on its name.
*/}}
{{- define "nodepulse.followRenames" -}}
{{- $names := dict }}
{{- range $entry := . }}
  {{- $changes := ternary .fields.conditions dict (kindIs "map" .fields.conditions) }}
  {{- range .policies }}
    {{- range .spec.conditions }}
      {{- $change := index $changes .type }}
      {{- if ne (toJson $change) "false" }}
        {{- $name := (ternary $change dict (kindIs "map" $change)).type | default .type }}
        {{- $_ := set $names .type (append (get $names .type | default list) $name | uniq) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range $entry := . }}
  {{- range .policies }}
    {{- range $action := .spec.actions }}
      {{- $changes := $entry.fields.actions | default dict }}
      {{- $change := ternary $changes dict (kindIs "map" $changes) | pluck $action.name | first }}
      {{- $isReplaced := or (kindIs "slice" $changes) (eq (toJson $change) "false") (and (kindIs "map" $change) $change.when) }}
      {{- range dig "when" "anyOf" (dig "when" "allOf" list $action) $action }}
        {{- $now := get $names .type | default (list .type) }}
        {{- if and (gt (len $now) 1) (not $isReplaced) }}
          {{- $path := printf "%s.%s" $entry.source $entry.name }}
          {{- fail (printf "%s acts on the condition %s, which the entries now report as %s: give it one name in all of them, or give %s.actions.%s.when" $path .type (join " and " $now) $path $action.name) }}
        {{- end }}
        {{- $_ := set . "type" (first $now) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
