# What runs on the cluster in every scenario.
#
# One replica on each node, so that every drain meets the PodDisruptionBudget, and has to wait for the node before it.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      automountServiceAccountToken: false
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}
      containers:
      - name: web
        image: test.invalid/busybox:1
        command: [sh, -c, 'mkdir /www; echo ok >/www/index.html; trap exit TERM; httpd -f -p 8080 -h /www & wait']
        readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 5, timeoutSeconds: 20}
        # As any service that loses no call does, it goes on serving until its clients have heard that it is leaving.
        lifecycle: {preStop: {sleep: {seconds: 3}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec:
  minAvailable: 2
  selector: {matchLabels: {app: web}}
---
# It stands in for a GPU's device plugin, and like the GPU Operator's Pods tolerates only a key of its own. A node
# offers its GPU only while this Pod runs, and only after ten seconds, which stand for the loading of the driver.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: device-plugin}
spec:
  selector: {matchLabels: {app: device-plugin}}
  updateStrategy: {rollingUpdate: {maxUnavailable: 3}}
  template:
    metadata: {labels: {app: device-plugin}}
    spec:
      serviceAccountName: device-plugin
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
      - name: plugin
        image: test.invalid/busybox:1
        env: [{name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
        command:
        - sh
        - -c
        - |
          # busybox cannot send a PATCH, so this borrows the node's curl.
          offer() {
            chroot /host curl -sSf -o /dev/null --cacert /etc/kubernetes/ca.crt -X PATCH \
              -H "Authorization: Bearer $(cat /var/run/secrets/kubernetes.io/serviceaccount/token)" \
              -H 'Content-Type: application/merge-patch+json' -d '{"status": {"capacity": {"nvidia.com/gpu": "'$1'"}}}' \
              "https://$KUBERNETES_SERVICE_HOST/api/v1/nodes/$NODE_NAME/status"
          }
          # It exits with 0, since the DaemonSet controller waits twice as long each time that it replaces a failed Pod on
          # one node. Over the scenarios' many reboots, that would grow to 15 minutes.
          trap 'offer 0; exit 0' TERM
          sleep 10
          until offer 1; do sleep 1; done
          sleep inf & wait
        volumeMounts: [{name: host, mountPath: /host, readOnly: true}]
      volumes: [{name: host, hostPath: {path: /}}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: device-plugin}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: device-plugin}
rules: [{apiGroups: [""], resources: [nodes/status], verbs: [patch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: device-plugin}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: device-plugin}
subjects: [{kind: ServiceAccount, name: device-plugin, namespace: default}]
