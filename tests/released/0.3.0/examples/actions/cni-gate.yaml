# Keeps workloads off a new node until its network plugin is ready. It acts on the condition of ../cni.yaml: apply both.
#
# Nodes must register with the taint, and the plugin's DaemonSet must tolerate it:
#
#   kubelet:    --register-with-taints=startup-taint.cluster-autoscaler.kubernetes.io/cni=:NoSchedule
#   Karpenter:  the same key and effect under the NodePool's spec.template.spec.startupTaints
#
# cluster-autoscaler knows by the key's prefix that the taint is temporary, and does not add more nodes meanwhile.
# Karpenter knows it from startupTaints. In a cluster where every node can carry the taint at once, add it to the chart's
# controller.tolerations, or the controller cannot be scheduled and nothing removes the taint.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: cni-gate
spec:
  actions:
  - name: open
    when:
      allOf: [{type: NetworkPluginReady, status: "True"}]
    removeTaint: {key: startup-taint.cluster-autoscaler.kubernetes.io/cni}
