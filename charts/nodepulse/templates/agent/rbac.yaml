{{- define "nodepulse.agent.rights" }}
cluster:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [nodepulse.io], resources: [nodeconditionpolicies], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list]}
  {{- if .Values.agent.watchPods }}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  {{- end }}
  {{- if .Values.agent.readPodEvents }}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  {{- end }}
  {{- if .Values.agent.readKubeletMetrics }}
  - {apiGroups: [""], resources: [nodes/metrics], verbs: [get]}
  {{- end }}
  {{- if .Values.agent.allowRepair }}
  - {apiGroups: [nodepulse.io], resources: [noderepairs], verbs: [get, list, watch]}
  {{- end }}
{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
namespace:
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
{{- end }}
events:
  - {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}
{{- include "nodepulse.rbac" (dict "root" $ "component" "agent" "rights" (include "nodepulse.agent.rights" $)) }}
