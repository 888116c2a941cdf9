# Waits until Prometheus has no alerts, and also while it does not answer. As a required step before a drain, it holds
# reboots as kured's --prometheus-url does. Set the address, and leave out the alerts that are no reason to wait.
apiVersion: v1
kind: PodTemplate
metadata:
  name: prometheus-quiet
template:
  spec:
    automountServiceAccountToken: false
    securityContext: {runAsNonRoot: true, runAsUser: 65534, seccompProfile: {type: RuntimeDefault}}
    containers:
    - name: wait
      image: docker.io/library/busybox:1.37
      env:
      - {name: PROMETHEUS, value: "http://prometheus-operated.monitoring:9090"}
      # It is sent as a form, so write + as %2B, & as %26 and % as %25.
      - {name: QUERY, value: 'count by (alertname) (ALERTS{alertstate="firing", alertname!~"Watchdog|InfoInhibitor"})'}
      command:
      - sh
      - -c
      - |
        trap 'exit 1' TERM
        while true; do
          answer=$(timeout 30 wget -q -O - --post-data "query=$QUERY" "$PROMETHEUS/api/v1/query")
          case $answer in *'"status":"success"'*'"result":[]'*) exit 0 ;; esac
          echo "waiting for Prometheus: $answer"
          sleep 10
        done
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
