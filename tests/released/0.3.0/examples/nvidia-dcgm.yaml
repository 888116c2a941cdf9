# Reports GPUMemoryFault when a GPU has failed to remap a faulty row of its memory, for which NVIDIA replaces it. It
# reads dcgm-exporter as the GPU Operator runs it: correct the namespace and the label if yours differ. A list of
# counters of your own must have the two that the probes name.
# It needs the chart value agent.watchPods=true.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: nvidia-dcgm
spec:
  nodeSelector:
    # The GPU Operator sets this label.
    matchLabels: {nvidia.com/gpu.present: "true"}
  startupGraceSeconds: 900 # Time to install the driver and start the exporter.
  probes:
  - name: row-remapping
    metric:
      pods:
        namespace: gpu-operator
        selector:
          matchLabels: {app: nvidia-dcgm-exporter}
      port: 9400
      name: DCGM_FI_DEV_ROW_REMAP_FAILURE
    # GPUs before the A100 remap no rows, and have no such series.
    expect: "!has(self.series) || self.series.all(gpu, gpu.value == 0)"
    messageExpression: >-
      'row remapping has failed on GPU '
      + self.series.filter(gpu, gpu.value != 0).map(gpu, gpu.labels.?gpu.orValue('?')).join(', ')
    reason: RowRemappingFailed
    periodSeconds: 60
    timeoutSeconds: 20
    onUnreachable: Error
  # Every GPU has a temperature. An exporter that shows none makes the condition Unknown instead of healthy.
  - name: sees-gpus
    metric:
      pods:
        namespace: gpu-operator
        selector:
          matchLabels: {app: nvidia-dcgm-exporter}
      port: 9400
      name: DCGM_FI_DEV_GPU_TEMP
    expect: size(self.series) > 0
    periodSeconds: 60
    timeoutSeconds: 20
    onUnreachable: Error
  conditions:
  - {type: GPUMemoryFault, trueWhen: Failing, probes: [row-remapping, sees-gpus]}
