{{- define "nodepulse.controller.rights" }}
cluster:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [nodepulse.io], resources: [nodeconditionpolicies], verbs: [list, watch]}
  - {apiGroups: [nodepulse.io], resources: [nodeconditionpolicies/status], verbs: [patch]}
  {{- /* Also while no step is allowed: a NodeRepair is where a step names the value that it lacks. */}}
  - {apiGroups: [nodepulse.io], resources: [noderepairs], verbs: [get, list, watch, create, patch, delete]}
  {{- if .Values.controller.allowNodeDeletion }}
  - {apiGroups: [""], resources: [nodes], verbs: [delete]}
  {{- end }}
  {{- if .Values.controller.allowRemediation }}
  - {apiGroups: [cluster.x-k8s.io, machine.openshift.io], resources: [machines], verbs: [get]}
  {{- end }}
  {{- if .Values.controller.allowEviction }}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  {{- end }}
{{- if .Values.controller.allowRemediation }}
remediation: {{- include "nodepulse.remediatorRoles" . | nindent 2 }}
{{- end }}
namespace:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodepulse-controller], verbs: [get, update]}
  {{- if dig "enabled" false (.Values.podNetwork | default dict) }}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  {{- end }}
{{- with .Values.controller.podNamespace }}
{{- if eq . $.Release.Namespace }}
{{- fail "controller.podNamespace is the release's own namespace, where a Pod could take on the agents' rights: create another for it" }}
{{- end }}
pods:
  - {apiGroups: [""], resources: [podtemplates], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, create, patch, delete]}
{{- end }}
events:
  - {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}
{{- include "nodepulse.rbac" (dict "root" $ "component" "controller" "rights" (include "nodepulse.controller.rights" $)) }}
