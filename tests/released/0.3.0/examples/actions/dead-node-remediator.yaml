# Hands a worker that has not been Ready for five minutes to medik8s's Self Node Remediation, which reboots it and frees
# its Pods. Any remediator that works with NodeHealthCheck will do: name its template, in the namespace where it is.
# It works with no agent on the node. It needs the chart value controller.allowRemediation=true.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: dead-node-remediator
spec:
  nodeSelector:
    matchExpressions:
    - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
  actions:
  - name: remediate
    when:
      anyOf:
      - {type: Ready, status: "False", forSeconds: 300}
      - {type: Ready, status: Unknown, forSeconds: 300}
    repair:
      steps:
      - remediation:
          templateRef:
            apiVersion: self-node-remediation.medik8s.io/v1alpha1
            kind: SelfNodeRemediationTemplate
            namespace: self-node-remediation
            name: self-node-remediation-automatic-strategy-template
  budget:
    maxDisrupted: 10%
    # By default no repair starts once over a third of the workers are not Ready, since that suggests a network fault.
