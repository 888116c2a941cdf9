# What the remediator of remediator.py installs, with the role that it offers to NodeHealthCheck.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: selfnoderemediations.self-node-remediation.medik8s.io}
spec:
  group: self-node-remediation.medik8s.io
  scope: Namespaced
  names: {kind: SelfNodeRemediation, plural: selfnoderemediations}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: selfnoderemediationtemplates.self-node-remediation.medik8s.io}
spec:
  group: self-node-remediation.medik8s.io
  scope: Namespaced
  names: {kind: SelfNodeRemediationTemplate, plural: selfnoderemediationtemplates}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: self-node-remediation
  labels: {rbac.ext-remediation/aggregate-to-ext-remediation: "true"}
rules:
- {apiGroups: [self-node-remediation.medik8s.io], resources: [selfnoderemediationtemplates], verbs: [get]}
- {apiGroups: [self-node-remediation.medik8s.io], resources: [selfnoderemediations], verbs: [get, create, patch, delete]}
---
apiVersion: v1
kind: Namespace
metadata: {name: self-node-remediation}
