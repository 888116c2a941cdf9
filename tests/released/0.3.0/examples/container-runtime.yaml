# Reports ContainerRuntimeProblem when the container runtime does not answer for 30 seconds, or says that it is not ready.
# It asks as the kubelet does, and finds the socket of containerd, CRI-O, cri-dockerd, k3s, RKE2, k0s and MicroK8s. If
# yours is elsewhere, add socketPath beside api.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: container-runtime
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  startupGraceSeconds: 300
  probes:
  - name: containerd
    grpc: {api: CRI}
    reason: RuntimeNotServing
  conditions:
  - {type: ContainerRuntimeProblem, trueWhen: Failing, probes: [containerd]}
