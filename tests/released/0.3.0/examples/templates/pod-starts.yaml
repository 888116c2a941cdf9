# A Pod that does nothing, for ../actions/pods-not-starting.yaml. That it runs at all is the test.
apiVersion: v1
kind: PodTemplate
metadata:
  name: pod-starts
template:
  spec:
    automountServiceAccountToken: false
    securityContext: {runAsNonRoot: true, runAsUser: 65534, seccompProfile: {type: RuntimeDefault}}
    tolerations: [{operator: Exists, effect: NoSchedule}] # So that it also runs on nodes that are set aside.
    containers:
    - name: nothing
      image: docker.io/library/busybox:1.37
      command: [sleep, "2"]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
