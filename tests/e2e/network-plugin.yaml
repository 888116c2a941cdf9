# It stands in for the Pod of a network plugin, and keeps crashing on a node that has the file /run/break-network-plugin.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: network-plugin}
spec:
  selector: {matchLabels: {k8s-app: calico-node}}
  template:
    metadata: {labels: {k8s-app: calico-node}}
    spec:
      hostNetwork: true
      automountServiceAccountToken: false
      tolerations: [{operator: Exists}]
      containers:
      - name: plugin
        image: test.invalid/busybox:1
        command: [sh, -c, 'trap "exit 0" TERM; until [ -e /host/break-network-plugin ]; do sleep 3 & wait; done; exit 1']
        volumeMounts: [{name: run, mountPath: /host, readOnly: true}]
      volumes: [{name: run, hostPath: {path: /run}}]
