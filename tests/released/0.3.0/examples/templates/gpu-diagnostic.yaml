# Runs NVIDIA's diagnostic on the node's GPUs, and fails if that does. It is written from the documentation of DCGM 4,
# and HAS NOT BEEN RUN ON A GPU: try it on a healthy node first.
#
# Level 2 takes about two minutes. Level 3 also stresses the GPUs, and takes 15 minutes or more: raise the step's
# timeoutSeconds with it. SYS_ADMIN needs a namespace whose Pod Security level is privileged.
apiVersion: v1
kind: PodTemplate
metadata:
  name: gpu-diagnostic
template:
  spec:
    automountServiceAccountToken: false
    runtimeClassName: nvidia # The GPU Operator makes this class. Take it out if the default runtime serves GPUs.
    tolerations: [{key: nvidia.com/gpu, operator: Exists}]
    containers:
    - name: dcgm
      image: nvcr.io/nvidia/cloud-native/dcgm:4.4.2-1-ubuntu22.04
      command: [sh, -ec, "nv-hostengine && dcgmi diag --run 2"]
      # All of the node's. The Pod then waits for the driver, and is not started while a GPU is missing or in use.
      resources: {limits: {nvidia.com/gpu: 8}}
      securityContext: {capabilities: {add: [SYS_ADMIN]}}
