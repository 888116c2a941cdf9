# The template that the recipe dead-node-remediator names. It can be applied only once its CRD is established.
apiVersion: self-node-remediation.medik8s.io/v1alpha1
kind: SelfNodeRemediationTemplate
metadata: {name: self-node-remediation-automatic-strategy-template, namespace: self-node-remediation}
spec: {template: {spec: {remediationStrategy: Automatic}}}
