# Keeps new Pods off a node with a faulty GPU until a person has looked at it. A reboot clears the condition, but a GPU
# that failed once may fail again, so the cordon stays until `nodepulse ack NODE`.
# It acts on the conditions of ../nvidia-gpu.yaml: apply both.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: gpu-quarantine
spec:
  nodeSelector:
    # Do not select by a label that disappears with the GPUs: a node that lost the label would lose its cordon too.
    # Selecting all Linux nodes is safe, because only GPU nodes have the conditions.
    matchLabels: {kubernetes.io/os: linux}
  actions:
  - name: quarantine
    when:
      anyOf:
      - {type: GPUFault, status: "True"}
      - {type: GPUsMissing, status: "True", forSeconds: 300}
    # A taint would keep the GPU Operator's Pods off the node after a reboot, and its GPUs would stay missing.
    cordon: true
    labels: {example.com/needs-repair: gpu} # For kubectl get nodes -l example.com/needs-repair.
    release: Manual
  budget:
    maxDisrupted: 2 # A number, because a percentage would count all Linux nodes, not only those with GPUs.
