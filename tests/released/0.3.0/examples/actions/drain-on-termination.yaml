# Drains a node that its cloud is about to take away, such as a Spot machine, so that its Pods stop in order and start
# elsewhere early. AWS gives 2 minutes' notice; GCP and Azure may give as little as 30 seconds.
# It acts on a condition of ../cloud-notices-aws.yaml, -gcp.yaml or -azure.yaml: apply yours too. It needs the chart
# value controller.allowEviction=true.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: drain-on-termination
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  actions:
  - name: drain
    when:
      anyOf: [{type: TerminationNotice, status: "True"}]
    # Every Pod ends with the machine, so none is spared. PodDisruptionBudgets still apply.
    drain: {timeoutSeconds: 900, deleteEmptyDirData: true, evictUnmanaged: true, skipPodAnnotations: []}
    ignoreBudget: true # The cloud does not wait for a budget, and may take many nodes at once.
