# Restarts containerd on a node where no Pod starts, and if that does not help, drains and reboots the node. The node
# comes back only once a Pod has run on it.
# It acts on the condition of ../pod-starts.yaml: apply both. It needs the PodTemplate of ../templates/pod-starts.yaml, and
# the chart values controller.podNamespace, controller.allowEviction=true and agent.allowRepair={RestartUnit,Reboot}.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: pods-not-starting
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  actions:
  - name: restart
    when:
      anyOf: [{type: PodStartProblem, status: "True", forSeconds: 60}]
    cordon: true # Otherwise the scheduler keeps sending Pods there.
    repair:
      steps:
      - restartUnit: {unit: containerd} # The Pods that wait try again by themselves. For CRI-O, the unit is crio.
        timeoutSeconds: 120
      # A network plugin that cannot set Pods up may not tear them down either, and they then never stop.
      - drain: {timeoutSeconds: 300, deleteEmptyDirData: true, onTimeout: Continue}
      - reboot: {}
      verify:
      - pod: {template: pod-starts}
