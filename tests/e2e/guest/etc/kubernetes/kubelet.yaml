apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: /etc/kubernetes/kubelet-client.crt}}
cgroupDriver: systemd
# No Pod asks there. Without an address, the kubelet raises an Event for each Pod.
clusterDNS: [192.0.2.1]
resolvConf: ""
shutdownGracePeriod: 30s
shutdownGracePeriodCriticalPods: 10s
