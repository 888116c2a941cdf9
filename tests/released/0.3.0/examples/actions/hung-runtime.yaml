# Restarts containerd when it stops answering, and reboots the node if two restarts do not help.
# It acts on the condition of ../container-runtime.yaml: apply both. It needs the chart values
# agent.allowRepair={RestartUnit,Reboot} and controller.allowEviction=true.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: hung-runtime
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  actions:
  - name: restart
    when:
      anyOf: [{type: ContainerRuntimeProblem, status: "True", forSeconds: 60}]
    # Unlike a taint, a cordon lets every DaemonSet's Pod come back after a reboot.
    cordon: true
    repair:
      steps:
      - restartUnit: {unit: containerd} # Running containers outlast it. For CRI-O, the unit is crio.
        maxAttempts: 2
        timeoutSeconds: 120
      # A hung runtime stops no Pod, so this drain is likely to time out. The reboot then ends the Pods that were asked
      # to leave, even those whose PodDisruptionBudget refused. Remove onTimeout to wait for a person instead.
      - drain: {timeoutSeconds: 300, deleteEmptyDirData: true, onTimeout: Continue}
      - reboot: {}
