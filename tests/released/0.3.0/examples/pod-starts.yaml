# Reports PodStartProblem once the runtime or the network plugin has failed to make sandboxes for Pods of two namespaces.
# It stays True until a Pod has started on the node, the node reboots, or `nodepulse ack NODE`. A Pod that waits for a
# volume, a Secret or an image does not count. It needs the chart values agent.watchPods=true and agent.readPodEvents=true.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: pod-starts
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  probes:
  - name: sandboxes
    pod: {}
    expect: self.startProblem == ''
    messageExpression: self.startProblem
    reason: SandboxesFail
  conditions:
  - {type: PodStartProblem, trueWhen: Failing, probes: [sandboxes]}
