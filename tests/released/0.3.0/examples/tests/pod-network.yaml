apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../pod-network.yaml]
setup:
- observe: {reach: {cutOff: false}, mtu: {losesLargePackets: false}}
  expect: {conditions: {PodNetworkProblem: "False"}}
tests:
- name: a node that is cut off is reported within a minute
  steps:
  - observe: {reach: {cutOff: true}}
    wait: 30s
    expect: {conditions: {PodNetworkProblem: {status: "True", reason: PeersUnreachable}}}
- name: a low MTU has a reason of its own
  steps:
  - observe: {mtu: {losesLargePackets: true}}
    wait: 30s
    expect: {conditions: {PodNetworkProblem: {status: "True", reason: LargePacketsLost}}}
- name: when nobody can be blamed, it is Unknown
  steps:
  - observe: {reach: {error: the peers fail too}}
    wait: 30s
    expect: {conditions: {PodNetworkProblem: Unknown}}
