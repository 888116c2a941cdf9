apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: /etc/kubernetes/kubelet-client.crt}}
cgroupDriver: systemd
resolvConf: ""
shutdownGracePeriod: 30s
shutdownGracePeriodCriticalPods: 10s
