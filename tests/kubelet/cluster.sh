#!/usr/bin/env bash
# Runs a command on the only node of a real cluster, which ends with the command.
#
#   tests/kubelet/cluster.sh COMMAND...
#
# The node is a set of private mount, network and PID namespaces: Pods see the command's mounts as their host's, and
# nothing in it can reach another machine. The command gets KUBECONFIG, NODEPULSE_TEST_NODE, CLUSTER_DIR (logs and
# scratch space), kubectl, ctr, helm3 and helm4. The image test.invalid/busybox:1 is loaded.
# Needs root and the packages in .ci/run.
set -euo pipefail
repository=$(realpath "$(dirname "$0")/../..")
# shellcheck source=scripts/lib/control-plane.sh
source "$repository/scripts/lib/control-plane.sh"
# shellcheck source=scripts/lib/image.sh
source "$repository/scripts/lib/image.sh"

if [[ ${1:-} != --in-namespaces ]]; then
  tools=$("$repository/scripts/tools" etcd kubectl kubelet kube-{apiserver,scheduler,controller-manager} helm3 helm4)
  CLUSTER_DIR=$(mktemp -d -t nodepulse-kubelet.XXXXXX)
  trap 'rm -rf "$CLUSTER_DIR"' EXIT
  PATH=$tools:$PATH CLUSTER_DIR=$CLUSTER_DIR \
    unshare --mount --net --pid --mount-proc --fork --kill-child "$0" --in-namespaces "$@"
  exit
fi
shift
(($$ == 1)) || { echo "--in-namespaces is for this script's own use" >&2; exit 2; }

node='node-1'
# The first address of the Service range, so Pods find the API server with no kube-proxy.
api_address=198.51.100.1
node_address=192.0.2.1
busybox=test.invalid/busybox:1
export NODEPULSE_TEST_NODE=$node CONTAINERD_ADDRESS=/run/containerd/containerd.sock CONTAINERD_NAMESPACE=k8s.io

# Shows the kubelet the value that it insists on, so that it leaves the machine's real setting alone.
pretend_sysctl() {
  local setting=/proc/sys/${1//.//}
  if [[ -e $setting ]]; then
    echo "$2" >"/run/$1"
    mount --bind "/run/$1" "$setting"
  fi
}

prepare_host() {
  local folder
  for folder in /run /var/log /var/lib/kubelet /var/lib/cni; do
    mkdir -p "$folder"
    mount -t tmpfs tmpfs "$folder"
  done
  pretend_sysctl kernel.panic 10
  pretend_sysctl kernel.panic_on_oops 1
  pretend_sysctl kernel.keys.root_maxkeys 1000000
  pretend_sysctl kernel.keys.root_maxbytes 25000000
  pretend_sysctl vm.overcommit_memory 1
  pretend_sysctl vm.panic_on_oom 0
  # As under systemd; mount propagation into Pods depends on it.
  mount --make-rshared /
  ip -batch - <<END
link set lo up
link add eth0 up type bridge
address add $node_address/24 dev eth0
address add $api_address/32 dev eth0
END
}

start_containerd() {
  mkdir -p /run/cni.d /run/busybox/bin
  cat >/run/cni.d/pods.conflist <<END
{
  "name": "pods",
  "cniVersion": "1.0.0",
  "plugins": [{
    "type": "bridge",
    "isDefaultGateway": true,
    "ipam": {"type": "host-local", "ranges": [[{"subnet": "203.0.113.0/24"}]], "dataDir": "/run/cni-addresses"}
  }]
}
END
  cat >/run/containerd.toml <<END
version = 2
root = "$CLUSTER_DIR/containerd"
[plugins."io.containerd.internal.v1.opt"]
path = "/run/containerd-opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$busybox"
# Neither can be counted on where this machine is itself a container.
disable_apparmor = true
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "/run/cni.d"
END
  start containerd containerd --config /run/containerd.toml

  cp "$(type -P busybox)" /run/busybox/bin
  for applet in sh sleep; do ln -s busybox "/run/busybox/bin/$applet"; done
  write_image_archive /run/busybox "$busybox" '{"Cmd":["sleep","inf"],"Env":["PATH=/bin"]}' /run/busybox.tar
  retry ctr images import /run/busybox.tar
}

# As on GKE, a Pod of a system-* priority class needs a ResourceQuota in its namespace.
limit_priority_classes() {
  cat >/run/admission.yaml <<END
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes: [{scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}]
END
}

# As a service manager would: the kubelet now and then exits while it starts.
supervise() {
  while true; do
    "$@" &
    echo $! >"/run/$1.pid"
    wait $! || sleep 1
  done
}

start_kubelet() {
  mkdir /run/static-pods
  cat >/run/kubelet.yaml <<END
kind: KubeletConfiguration
apiVersion: kubelet.config.k8s.io/v1beta1
authentication:
  anonymous: {enabled: false}
  webhook: {enabled: true}
  x509: {clientCAFile: $CLUSTER_DIR/kubelet-client.crt}
authorization:
  mode: Webhook
  webhook: {cacheUnauthorizedTTL: 1s}
volumePluginDir: /run/volume-plugins
staticPodPath: /run/static-pods
resolvConf: ""
nodeStatusUpdateFrequency: 2s
nodeStatusReportFrequency: 4s
# The machine's cgroups, swap and disk space are not this kubelet's to manage.
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard: {imagefs.available: 0%, nodefs.available: 0%}
END
  start kubelet supervise kubelet --config /run/kubelet.yaml --kubeconfig "$CLUSTER_DIR/kubelet.kubeconfig" \
    --hostname-override "$node" --node-ip "$node_address"
}

# Cgroups are the one thing that would outlive the namespaces.
remove_containers() {
  kill -KILL "$(</run/kubelet.pid)" "${started[-1]}"
  ctr tasks list --quiet | xargs --no-run-if-empty ctr tasks delete --force
} &>/dev/null

prepare_host
start_containerd
add_user kubelet "system:node:$node" system:nodes "https://$api_address"
limit_priority_classes
start_control_plane_for_kubelets "$api_address" --admission-control-config-file /run/admission.yaml
alone=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
start kube-scheduler kube-scheduler "${alone[@]}"
start kube-controller-manager kube-controller-manager "${alone[@]}" --flex-volume-plugin-dir /run/volume-plugins \
  --root-ca-file "$CLUSTER_DIR/ca.crt" --service-account-private-key-file "$CLUSTER_DIR/tokens.key"
start_kubelet
trap 'remove_containers || true' EXIT
retry kubectl wait "node/$node" --for=condition=Ready --timeout=5s
retry kubectl get serviceaccount/default configmap/kube-root-ca.crt
"$@"
