# Drains and reboots a node whose GPU needs a reset. If the fault returns within a week, the node stays cordoned until
# `nodepulse ack NODE`, since the GPU probably has to be replaced.
# It acts on the conditions of ../nvidia-gpu.yaml: apply both, and use it instead of gpu-quarantine.yaml. It needs the
# chart values agent.allowRepair={Reboot} and controller.allowEviction=true.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: gpu-reboot
spec:
  nodeSelector:
    # Do not select by a label that disappears with the GPUs. Only GPU nodes have the condition anyway.
    matchLabels: {kubernetes.io/os: linux}
  actions:
  - name: reboot
    when:
      anyOf: [{type: GPUFault, status: "True"}]
    # The drain cordons the node. A taint would keep the GPU Operator's Pods, and so the driver, off it after the reboot.
    repair:
      steps:
      - drain:
          timeoutSeconds: 3600
          deleteEmptyDirData: true
          # Label the jobs that should finish on the node's other GPUs first.
          waitFor: {matchLabels: {example.com/let-finish: "true"}}
      - reboot: {}
        timeoutSeconds: 1800 # Time to boot and to load the driver.
      verifySeconds: 600
      limit: {count: 1, withinSeconds: 604800}
  budget:
    maxDisrupted: 2 # A number, because a percentage would count all Linux nodes, not only those with GPUs.
