# Keeps workloads off a new GPU node until it has passed NVIDIA's diagnostic. A node that fails keeps its taint, and is
# tested again after `nodepulse ack NODE`.
# It needs the PodTemplate of ../templates/gpu-diagnostic.yaml, and the chart value controller.podNamespace.
#
# GPU nodes must register with the taint, as cni-gate.yaml explains, and the GPU Operator's Pods must tolerate it:
#
#   --register-with-taints=startup-taint.cluster-autoscaler.kubernetes.io/gpu=:NoSchedule
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: gpu-gate
spec:
  actions:
  - name: open
    when:
      allOf: [{type: Ready, status: "True"}]
    removeTaint:
      key: startup-taint.cluster-autoscaler.kubernetes.io/gpu
      verify:
      - pod: {template: gpu-diagnostic}
        timeoutSeconds: 1800 # It also has this long to start, which takes the driver.
