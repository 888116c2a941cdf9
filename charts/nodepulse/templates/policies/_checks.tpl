{{/* Refuses an entry of `catalogue` or `recipes` that could not work. _tuning.tpl says what an entry is. */}}

{{/* Takes (dict "entry" ENTRY "values" .Values). It names all the values that the entry lacks. */}}
{{- define "nodepulse.checkValues" -}}
{{- $agent := .values.agent }}
{{- $controller := .values.controller }}
{{- $lacks := dict }}
{{- $steps := list }}
{{- range .entry.policies }}
  {{- range .spec.probes }}
    {{- $endpoint := .httpGet | default .metric | default .grpc | default .tcpSocket | default dict }}
    {{- if and $endpoint.serviceAccountToken (not $agent.readKubeletMetrics) }}
      {{- $_ := set $lacks "reads the kubelet's metrics" "agent.readKubeletMetrics=true" }}
    {{- end }}
    {{- if and (or (hasKey . "pod") (hasKey $endpoint "pods")) (not $agent.watchPods) }}
      {{- $_ := set $lacks "looks at Pods" "agent.watchPods=true" }}
    {{- end }}
    {{- if and (hasKey . "pod") (contains "startProblem" (toString .expect)) (not $agent.readPodEvents) }}
      {{- $_ := set $lacks "reads why Pods do not start" "agent.readPodEvents=true" }}
    {{- end }}
    {{- if and (hasKey . "peers") (not (dig "enabled" false ($.values.podNetwork | default dict))) }}
      {{- $_ := set $lacks "pings other nodes" "podNetwork.enabled=true" }}
    {{- end }}
    {{- if and (eq (dig "log" "source" "" .) "Kernel") (not $agent.privileged) }}
      {{- $_ := set $lacks "reads the kernel's log" "agent.privileged=true" }}
    {{- end }}
    {{- if and (hasKey . "exec") (not $agent.allowExec) }}
      {{- $_ := set $lacks "runs a command" "agent.allowExec=true" }}
    {{- end }}
  {{- end }}
  {{- if ne (toString .spec.mode) "Observe" }}
    {{- range .spec.actions }}
      {{- $steps = concat $steps (list (pick . "drain")) (dig "repair" "steps" list .) (dig "repair" "verify" list .) }}
      {{- $steps = concat $steps (dig "repair" "finally" list .) (dig "removeTaint" "verify" list .) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- $allowed := $agent.allowRepair | default list }}
{{- $wanted := $allowed }}
{{- range $step := $steps }}
  {{- range $kind, $name := dict "restartUnit" "RestartUnit" "exec" "Exec" "reboot" "Reboot" }}
    {{- if hasKey $step $kind }}{{ $wanted = append $wanted $name | uniq }}{{ end }}
  {{- end }}
  {{- if and (or (hasKey $step "exec") (dig "reboot" "command" "" $step)) (not $agent.allowExec) }}
    {{- $_ := set $lacks "runs a command" "agent.allowExec=true" }}
  {{- end }}
  {{- if and (dig "reboot" "command" "" $step) (not $agent.privileged) }}
    {{- $_ := set $lacks "reboots by a command" "agent.privileged=true" }}
  {{- end }}
  {{- if and (hasKey $step "pod") (not $controller.podNamespace) }}
    {{- $_ := set $lacks "runs a Pod" "controller.podNamespace=NAMESPACE" }}
  {{- end }}
  {{- range list
    (list "drain" "evicts Pods" "allowEviction")
    (list "remediation" "calls a remediator" "allowRemediation")
    (list "deleteNode" "deletes Nodes" "allowNodeDeletion") }}
    {{- if and (hasKey $step (first .)) (not (get $controller (last .))) }}
      {{- $_ := set $lacks (index . 1) (printf "controller.%s=true" (last .)) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if gt (len $wanted) (len $allowed) }}
  {{- $_ := set $lacks "has agents repair their nodes" (printf "agent.allowRepair={%s}" (join "," $wanted)) }}
{{- end }}

{{- $remedies := list }}
{{- range $cause, $value := $lacks }}{{ $remedies = append $remedies (printf "%s: set %s" $cause $value) }}{{ end }}
{{- with $remedies }}{{ fail (printf "%s.%s %s" $.entry.source $.entry.name (join "; it " .)) }}{{ end }}
{{- end }}

{{/*
Takes (dict "entry" ENTRY "shipped" ITEMS "library" FILES). A trigger on a condition that nothing reports would never
fire, and nothing would say so. A trigger that the user wrote is left alone, since any tool may report its conditions.
*/}}
{{- define "nodepulse.checkTriggers" -}}
{{- $changes := .entry.fields.actions | default dict }}
{{- $reported := list "Ready" "MemoryPressure" "DiskPressure" "PIDPressure" "NetworkUnavailable" }}
{{- range .shipped }}
  {{- range .policy.spec.conditions }}{{ $reported = append $reported .type }}{{ end }}
{{- end }}
{{- range ternary .entry.policies list (kindIs "map" $changes) }}
  {{- range $action := .spec.actions }}
    {{- $change := index $changes $action.name }}
    {{- if not (and (kindIs "map" $change) (or $change.when $change.add)) }}
      {{- range $term := dig "when" "anyOf" (dig "when" "allOf" list $action) $action }}
        {{- if not (has $term.type $reported) }}
          {{- $reporters := list }}
          {{- range $name, $text := $.library.catalogue }}
            {{- range splitList "\n---\n" $text }}
              {{- range (fromYaml .).spec.conditions }}
                {{- if eq .type $term.type }}{{ $reporters = append $reporters (printf "catalogue.%s=true" $name) }}{{ end }}
              {{- end }}
            {{- end }}
          {{- end }}
          {{- $remedy := ternary "add it to `policies`" (print "set " (join " or " $reporters)) (empty $reporters) }}
          {{- $path := printf "%s.%s" $.entry.source $.entry.name }}
          {{- fail (printf "%s acts on the condition %s, which no policy of this release reports: %s, or give %s.actions.%s.when" $path $term.type $remedy $path $action.name) }}
        {{- end }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
Takes the shipped items. On a node that two policies select, the older gets a condition and the other is in conflict. That
is certain to happen if all that one selects by, the other selects by too. The user's own `policies` may be meant so.
*/}}
{{- define "nodepulse.checkConditions" -}}
{{- $declared := dict }}
{{- range $item := . }}
  {{- $selector := $item.policy.spec.nodeSelector | default dict }}
  {{- $terms := $selector.matchExpressions | default list }}
  {{- range $key, $value := $selector.matchLabels }}{{ $terms = append $terms (list $key $value) }}{{ end }}
  {{- /* Every node with an agent runs Linux, so that term sets none apart. */}}
  {{- $terms = without $terms (list "kubernetes.io/os" "linux") }}
  {{- $this := dict "value" (printf "%s.%s" $item.source $item.name) "terms" $terms }}
  {{- range $condition := ternary list ($item.policy.spec.conditions | default list) (eq $item.source "policies") }}
    {{- range $other := get $declared $condition.type | default list }}
      {{- $both := len (concat $terms $other.terms | uniq) }}
      {{- if or (eq $both (len (uniq $terms))) (eq $both (len (uniq $other.terms))) }}
        {{- fail (printf "%s and %s both declare the condition %s on the same nodes: switch one off, or give one another type or nodeSelector" $other.value $this.value $condition.type) }}
      {{- end }}
    {{- end }}
    {{- $_ := set $declared $condition.type (append (get $declared $condition.type | default list) $this) }}
  {{- end }}
{{- end }}
{{- end }}
