# Reports ContainerRuntimeProblem when containerd does not answer on its socket for 30 seconds.
# For k3s and RKE2 the socket is /run/k3s/containerd/containerd.sock. For CRI-O, replace the grpc line with:
#
#   httpGet: {socketPath: /run/crio/crio.sock, path: /info}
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
    grpc: {socketPath: /run/containerd/containerd.sock}
    reason: RuntimeNotServing
  conditions:
  - {type: ContainerRuntimeProblem, trueWhen: Failing, probes: [containerd]}
