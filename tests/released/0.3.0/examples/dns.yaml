# Reports DNSProblem when the node's first nameserver, which image pulls rely on, fails three queries in a row.
# If that is a cache on the node, such as systemd-resolved's 127.0.0.53, a failure of the servers behind it shows only
# once the cached answer has expired. Set `server` to ask one of them directly.
# NXDOMAIN counts as working, so that a resolver that knows only your own zones passes. If yours refuses other names,
# put in one that it serves, such as your registry's. To test the cluster's DNS from each node, add a probe with:
#
#   dns: {name: kubernetes.default.svc.cluster.local, server: 10.96.0.10}
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: dns
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  startupGraceSeconds: 120
  probes:
  - name: resolver
    dns: {name: kubernetes.io}
    expect: self.responseCode in ['NOERROR', 'NXDOMAIN']
    reason: ResolverFailing
    periodSeconds: 30
  conditions:
  - {type: DNSProblem, trueWhen: Failing, probes: [resolver]}
