{{/*
.Values.controller, with the tolerations that its Pods need to start on a node under repair. In a one-node cluster,
nothing else could end a repair whose reboot has ended those Pods. Extra: "toleratesCordon", even without repairs.

Taints are named one by one. A Pod that tolerated them all could be scheduled on a dead node, or on one that is set
aside for workloads that must not get at the controller's token.
*/}}
{{- define "nodepulse.controllerValues" -}}
{{- $all := .root.Values }}
{{- $repairs := or $all.agent.allowRepair $all.controller.allowRemediation $all.controller.allowNodeDeletion $all.controller.podNamespace }}
{{- $keys := list }}
{{- if or $repairs .toleratesCordon }}
{{- $keys = append $keys "node.kubernetes.io/unschedulable" }}
{{- end }}
{{- if $repairs }}
{{- $keys = append $keys "status-taint.cluster-autoscaler.kubernetes.io/nodepulse" }}
{{- range (include "nodepulse.shipped" .root | fromJson).items }}
{{- range .policy.spec.actions }}
{{- if and .repair .taint .taint.key }}
{{- $keys = append $keys .taint.key }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- $tolerations := $all.controller.tolerations | default list }}
{{- range $keys | uniq | sortAlpha }}
{{- $tolerations = append $tolerations (dict "key" . "operator" "Exists" "effect" "NoSchedule") }}
{{- end }}
{{- set (deepCopy $all.controller) "tolerations" $tolerations | toYaml }}
{{- end }}
