# Sets every value in the chart's schema. Text that starts with "set-" is looked for in the rendered objects.
global: {team: platform}
enabled: true
image:
  repository: registry.example.com/set-repository
  tag: "1"
  digest: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
  pullPolicy: Always
imagePullSecrets: [{name: set-pull-secret}]
fullnameOverride: renamed
commonLabels: {team: set-common-label}
log: {format: json, level: debug}
policies:
  own:
    probes: [{name: set-probe, filesystem: {path: /}}]
catalogue:
  disk-space: true
  clock: {nodeSelector: {matchLabels: {pool: set-catalogue-pool}}}
recipes:
  dead-nodes: {nodeSelector: {matchLabels: {pool: set-recipe-pool}}}
agent:
  allowExec: true
  allowRepair: [RestartUnit, Reboot, Exec]
  readKubeletMetrics: true
  readPodEvents: true
  outputDir: /var/lib/set-output-dir
  seLinuxOptions: {type: set-selinux-type}
  privileged: true
  watchPods: true
  exposeMetrics: true
  stateDir: /var/lib/set-state-dir
  maxUnavailable: 3
  port: 30001
  priorityClassName: set-agent-priority
  resources: {requests: {example.com/set-agent-resource: 1}}
  nodeSelector: {pool: set-agent-pool}
  tolerations: [{key: set-agent-toleration, operator: Exists}]
  affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: set-agent-topology}]}}
  podLabels: {role: set-agent-label}
  podAnnotations: {note: set-agent-annotation}
  extraArgs: [--context=set-agent-argument]
  extraEnv: [{name: EXTRA, value: set-agent-variable}]
controller:
  replicas: 3
  allowEviction: true
  allowRemediation: true
  allowNodeDeletion: true
  podNamespace: set-pod-namespace
  maxDisruptedNodes: 5
  orphanGraceSeconds: 120
  disruptionBudget: {enabled: true}
  port: 30002
  priorityClassName: set-controller-priority
  resources: {requests: {example.com/set-controller-resource: 1}}
  nodeSelector: {pool: set-controller-pool}
  tolerations: [{key: set-controller-toleration, operator: Exists}]
  affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: set-controller-topology}]}}
  podLabels: {role: set-controller-label}
  podAnnotations: {note: set-controller-annotation}
  extraArgs: [--context=set-controller-argument]
  extraEnv: [{name: EXTRA, value: set-controller-variable}]
podNetwork: {enabled: true, podLabels: {role: set-responder-label}, podAnnotations: {note: set-responder-annotation}}
admissionPolicy: {enabled: true}
viewRole: {enabled: true}
priorityQuota: {enabled: true}
hooks: Auto
updateCRD: {enabled: true}
validatePolicies: {enabled: true}
cleanup: {enabled: true, tolerateAllTaints: true}
podMonitor: {enabled: true, interval: 1m, labels: {release: set-monitor-label}}
alerts: {enabled: true, labels: {release: set-alerts-label}, runbookUrl: https://example.com/set-runbook}
dashboard: {enabled: true, labels: {folder: set-dashboard-label}}
