image:
  # Where the image is, such as registry.example.com/nodepulse. A published chart has it set; otherwise it is required.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  # sha256:..., used instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent
# [{name: my-secret}]
imagePullSecrets: []

# Replaces the prefix of every object's name, which is otherwise made from the release's name.
fullnameOverride: ""
# Added to every object and Pod.
commonLabels: {}

log:
  # text or json
  format: text
  # error, warn, info, debug or trace
  level: info

# Policies to ship with the release, as name: spec. They are deleted with it.
#   maintenance-flag:
#     probes: [{name: flag, file: {path: /etc/nodepulse/maintenance}, expect: "!self.exists"}]
#     conditions: [{type: MaintenanceRequested, trueWhen: Failing, probes: [flag]}]
policies: {}

# Ready-made policies that only report, to switch on by their file's name in the chart's folder catalogue/, or many at once
# with a file from presets/. Instead of true, give fields that replace those of its spec. A map under probes,
# conditions or actions changes them by name.
#   dns: true
#   clock: {nodeSelector: {matchLabels: {pool: databases}}}
#   kubelet-health:
#     probes: {healthz: {periodSeconds: 30}}
#     conditions: {KubeletProblem: {type: KubeletUnhealthy}}
catalogue: {}
# The same for the ready-made policies that taint, drain or repair nodes, in the folder recipes/.
#   dead-nodes: {actions: {drain: {releaseAfterSeconds: 600}}}
recipes: {}

agent:
  # Runs exec probes, with hostPID and hostIPC. Whoever may write a policy can then run commands as root on every node.
  allowExec: false
  # The repair steps that agents may do, out of RestartUnit, Exec and Reboot. Exec also needs allowExec. Whoever may
  # write a policy can then have them done on any node.
  allowRepair: []
  # For probes that need more than a read-only view of the host. Without it, their conditions' messages ask for it.
  privileged: false
  # The agent's SELinux label, such as {type: spc_t}, which is the default on OpenShift.
  seLinuxOptions: {}
  # For probes that look at Pods. Each agent watches only its own node's Pods, but its token can then read every Pod.
  watchPods: false
  # For probes that look at why Pods do not start. An agent's token can then list every Event.
  readPodEvents: false
  # Lets the agents' token read the metrics of any kubelet, for probes with serviceAccountToken.
  readKubeletMetrics: false
  # Serves /metrics, /healthz and /readyz, on the node's own network.
  port: 20290
  # Listens on the node's address instead of loopback. podMonitor.enabled implies it.
  exposeMetrics: false
  # The host folder for the agent's lock and state, none of which has to outlive a reboot.
  stateDir: /run/nodepulse
  # The host folder for the output of repairs' commands, which is to outlive a reboot. It is used once Exec is allowed.
  outputDir: /var/lib/nodepulse/output
  # How many agents an upgrade replaces at a time. The agent of a dead node counts, so this has to come to at least two:
  # with less, one dead node of three would keep all other agents on the old version.
  maxUnavailable: 34%
  priorityClassName: system-node-critical
  # Commands started by exec probes count against the limit.
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 128Mi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  affinity: {}
  podLabels: {}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []

controller:
  # One leads and the others stand by.
  replicas: 2
  # Lets drains evict Pods, those of `nodepulse hold` too. Whoever may write a policy can then evict any Pod.
  allowEviction: false
  # For the repair step remediation. Grants what remediators offer to NodeHealthCheck, through the ClusterRoles that are
  # labelled rbac.ext-remediation/aggregate-to-ext-remediation.
  allowRemediation: false
  # For the repair step deleteNode. Whoever may write a policy can then delete any Node that has a finalizer.
  allowNodeDeletion: false
  # For the repair step pod: an existing namespace for its PodTemplates and Pods, and for nothing else. Whoever may write
  # a policy can then run those templates on any node, and the controller's token can create any Pod there.
  podNamespace: ""
  # How many nodes all policies together may taint, cordon, drain or repair: a number or a percentage.
  maxDisruptedNodes: 20%
  # How long a deleted policy's actions stay in effect.
  orphanGraceSeconds: 60
  # Serves /metrics, /healthz and /readyz.
  port: 20291
  disruptionBudget: {enabled: true}
  priorityClassName: system-cluster-critical
  # Enough for 5,000 nodes under 20 policies, with their repairs. docs/performance.md has the limits for more.
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  # These three also place the Jobs that run at install, upgrade and uninstall.
  nodeSelector: {kubernetes.io/os: linux}
  # Once a repair step is allowed, the chart adds the cordon and the repairs' taints: see docs/install.md.
  tolerations: []
  # Default: prefer to run the replicas on different nodes.
  affinity: {}
  podLabels: {}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []

# A DaemonSet on the Pod network, with no token and no privilege, through which `peers` probes ping other nodes.
podNetwork:
  enabled: false
  podLabels: {}
  podAnnotations: {}

# Restricts each agent's token to writing its own Node's custom conditions, and lets only the controller order a repair.
admissionPolicy: {enabled: true}
# Lets whoever has the ClusterRole view across the cluster read policies and repairs.
viewRole: {enabled: true}
# A ResourceQuota without a limit, which GKE wants for Pods of the system-* priority classes outside kube-system.
priorityQuota: {enabled: true}

# Whether the Jobs below are rendered, as Helm hooks: Always, Never, or Auto, which leaves them out of a plain
# `helm template` and renders them for Helm, Flux and Argo CD, which run them.
hooks: Auto
# A Job that brings the CRDs up to date before each install and upgrade.
updateCRD: {enabled: true}
# A Job that fails an install or upgrade with an invalid policy. It runs before anything changes.
validatePolicies: {enabled: true}
# A Job that removes nodepulse's conditions and undoes its actions on every Node after uninstall.
cleanup:
  enabled: true
  # It then starts even if every node is tainted. If false, it tolerates what the other Jobs do.
  tolerateAllTaints: true

# These two need the Prometheus Operator. Set the labels that your Prometheus selects by.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  labels: {}
  # Where your team reads docs/runbook.md. Each alert links to its section there. A published chart has it set.
  runbookUrl: ""
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
