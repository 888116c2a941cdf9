{{- /*
Waiting for a policy's status is not enough. Helm 3 calls any custom resource ready. And under client-side apply, which
Helm 4 keeps for a release that Helm 3 installed, the server drops a misspelt field, such as the one that says Observe.
*/}}
{{- if include "nodepulse.isOn" (list .Values.validatePolicies) }}
{{- with include "nodepulse.policyManifests" $ | trim }}
{{- include "nodepulse.hookJob" (dict
  "root" $ "component" "validate" "hook" "pre-install,pre-upgrade" "finalExitCodes" (list 1 2)
  "configMap" (dict "policies.yaml" .) "args" (list "validate" "--filename=/input/policies.yaml")) }}
{{- end }}
{{- end }}
