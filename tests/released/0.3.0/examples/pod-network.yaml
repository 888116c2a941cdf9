# Reports PodNetworkProblem on a node whose Pods cannot reach those of other nodes, or cannot be reached, while those others
# reach each other. If the whole network or a zone is lost, it is Unknown and blames nobody. It takes three nodes.
# It needs the chart value podNetwork.enabled=true, and UDP port 20292 open between the responders and between the nodes.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: pod-network
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  startupGraceSeconds: 300
  probes:
  # The two share their pings. A node takes the blame only after two rounds, so a third failure would add only delay.
  - name: reach
    peers: {}
    expect: "!self.cutOff"
    reason: PeersUnreachable
    failureThreshold: 2
  - name: mtu
    peers: {}
    expect: "!self.losesLargePackets"
    reason: LargePacketsLost
    failureThreshold: 2
  conditions:
  - {type: PodNetworkProblem, trueWhen: Failing, probes: [reach, mtu]}
