# Reports NetworkPluginReady while the node's own Pod of the network plugin is Ready. The kubelet looks only for the
# plugin's configuration file, which stays when the plugin crashes. It needs the chart value agent.watchPods=true.
# It knows Calico, Canal, Cilium and the AWS VPC CNI. For another plugin put in its label, such as app: flannel.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: cni
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  startupGraceSeconds: 300
  probes:
  - name: plugin-pod
    pod:
      # The plugins' namespaces vary. This keeps a tenant's Pod with the same label from passing for the plugin's.
      hostNetwork: true
      selector:
        matchExpressions:
        - {key: k8s-app, operator: In, values: [calico-node, canal, cilium, aws-node]}
    reason: PluginPodNotReady
    failureThreshold: 6 # A minute, so that a rolling update of the plugin goes unreported.
  conditions:
  - {type: NetworkPluginReady, trueWhen: Passing, probes: [plugin-pod]}
