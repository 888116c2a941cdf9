{{- define "nodepulse.controller.rights" }}
cluster:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [nodepulse.io], resources: [nodeconditionpolicies], verbs: [list, watch]}
  - {apiGroups: [nodepulse.io], resources: [nodeconditionpolicies/status], verbs: [patch]}
  {{- if .Values.controller.allowEviction }}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
namespace:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodepulse-controller], verbs: [get, update]}
events:
  - {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}
{{- include "nodepulse.rbac" (dict "root" $ "component" "controller" "rights" (include "nodepulse.controller.rights" $)) }}
