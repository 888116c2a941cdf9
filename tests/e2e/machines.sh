#!/usr/bin/env bash
# A Kubernetes cluster of three virtual machines, n1 to n3. Each has its own kernel, systemd, containerd and kubelet, so
# it can be broken, rebooted and switched off for real. There is one such cluster at a time. scripts/e2e starts it.
#
#   machines.sh up                     returns when all nodes are Ready
#   machines.sh run COMMAND...         in the cluster's network, with KUBECONFIG, CLUSTER_DIR, kubectl and helm
#   machines.sh on NODE 'COMMAND'      in a root shell on the node
#   machines.sh monitor NODE COMMAND   QEMU's monitor: stop, cont, system_reset, set_link net off, ...
#   machines.sh load IMAGE.tar         on every node; test.invalid/busybox:1 is there already
#   machines.sh down
#
# The network has no way out, no kube-proxy and no cluster DNS. Node N is 192.0.2.1N, and its Pods are in 10.201.N.0/24. The
# control plane runs beside the machines. Each node has two spare disks of 1 GiB, /dev/vdc and /dev/nvme0n1, and two
# empty PCIe slots, slot2 and slot3. Its /usr is read-only.
set -euo pipefail
self=$(realpath "$0")
repository=$(realpath "${self%/*}/../..")
# shellcheck source=scripts/lib/control-plane.sh
source "$repository/scripts/lib/control-plane.sh"
# shellcheck source=scripts/lib/image.sh
source "$repository/scripts/lib/image.sh"

network=nodepulse-e2e
numbers=(1 2 3)
# The first address of the Service range, so Pods find the API server with no kube-proxy.
api_address=198.51.100.1
# Short, since the monitors' sockets are in it.
export CLUSTER_DIR=/var/tmp/nodepulse-e2e
export KUBECONFIG=$CLUSTER_DIR/admin.kubeconfig KUBECACHEDIR=$CLUSTER_DIR/cache PATH=$CLUSTER_DIR/bin:$PATH

fail() {
  echo "machines.sh: $*" >&2
  exit 2
}

make_network() {
  local number
  {
    printf '%s\n' 'link set lo up' 'link add lan up type bridge' 'address add 192.0.2.1/24 dev lan'
    echo "address add $api_address/32 dev lan"
    for number in "${numbers[@]}"; do
      printf '%s\n' "tuntap add tap$number mode tap" "link set tap$number master lan up"
      echo "route add 10.201.$number.0/24 via 192.0.2.1$number"
    done
  } | ip -batch -
}

# Writes the disk that the guest's join.service unpacks at each boot.
write_node_files() {
  local number=$1 etc=n$1/etc zones=(b a) peer
  mkdir -p "$etc"/{kubernetes,cni/net.d}
  cp ca.crt kubelet-client.crt "$etc/kubernetes"
  sed "s|$CLUSTER_DIR|/etc/kubernetes|" "n$number.kubeconfig" >"$etc/kubernetes/kubelet.kubeconfig"
  echo "FLAGS=--node-ip 192.0.2.1$number --node-labels topology.kubernetes.io/zone=${zones[number % 2]}" >"$etc/kubernetes/flags"
  {
    echo "modprobe virtio_net; ip address add 192.0.2.1$number/24 dev eth0; ip link set eth0 up"
    echo 'ip route add default via 192.0.2.1; echo 1 >/proc/sys/net/ipv4/ip_forward'
    for peer in "${numbers[@]}"; do ((peer == number)) || echo "ip route add 10.201.$peer.0/24 via 192.0.2.1$peer"; done
  } >"$etc/join"
  cat >"$etc/cni/net.d/pods.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "dataDir": "/run/cni-addresses", "subnet": "10.201.$number.0/24"}
}]}
END
  tar -C "n$number" -cf "n$number.tar" etc
  rm -r "n$number"
}

start_machine() {
  local base=$1 number=$2 name=n$2 accelerator=tcg
  write_node_files "$number"
  qemu-img create -q -f qcow2 -F raw -b "$base/disk" "$name.qcow2"
  truncate -s 1G "$name".{spare,nvme}
  # A kernel can offer KVM without the processor's support for it, and no ordinary guest boots on that.
  if [[ -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo; then accelerator=kvm; fi
  # These spare the emulator work. Above all, with no random addresses it translates each library only once.
  local faster='norandmaps mitigations=off cryptomgr.notests init_on_alloc=0 tsc=reliable'
  # With -no-shutdown, a machine that is off can be switched on again. The emulator's own tables do best in huge pages.
  GLIBC_TUNABLES=glibc.malloc.hugetlb=1 start "$name" qemu-system-x86_64 -machine q35 -accel "$accelerator" -cpu Nehalem \
    -smp "${NODEPULSE_E2E_CPUS:-1}" -m 2G,maxmem=4G -nodefaults -display none -no-shutdown -kernel "$base/kernel" -initrd "$base/initrd" \
    -append "console=ttyS0 quiet net.ifnames=0 systemd.hostname=$name $faster" \
    -serial "file:$name.console" -monitor "unix:$name.monitor,server,nowait" -qmp "unix:$name.qmp,server,nowait" \
    -chardev "socket,id=gdb,path=$name.gdb,server=on,wait=off" -gdb chardev:gdb \
    -object "memory-backend-file,id=usr,mem-path=$base/usr,size=1G,share=off" -device virtio-pmem-pci,memdev=usr \
    -drive "file=$name.qcow2,if=virtio,cache=unsafe" -drive "file=$name.tar,if=virtio,format=raw,readonly=on" \
    -drive "file=$name.spare,if=virtio,format=raw" -drive "file=$name.nvme,if=none,id=nvme,format=raw" \
    -device pcie-root-port,id=slot1,chassis=1 -device nvme,id=ssd,bus=slot1,drive=nvme,serial=1 -device virtio-rng-pci \
    -device pcie-root-port,id=slot2,chassis=2 -device pcie-root-port,id=slot3,chassis=3 \
    -netdev "tap,id=net,ifname=tap$number,script=no,downscript=no" \
    -device "virtio-net-pci,netdev=net,mac=02:00:00:00:00:0$number"
}

write_busybox_image() {
  local applet
  install -D "$(type -P busybox)" busybox/bin/busybox
  for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "busybox/bin/$applet"; done
  # It also serves as the Pods' sandbox, which must end on SIGTERM, or every shutdown would wait for it.
  write_image_archive busybox test.invalid/busybox:1 \
    '{"Cmd":["sh","-c","trap exit TERM; sleep inf & wait"],"Env":["PATH=/bin"]}' busybox.tar
}

start_cluster() {
  local base=$1 number alone=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
  cd "$CLUSTER_DIR"
  make_network
  for number in "${numbers[@]}"; do add_user "n$number" "system:node:n$number" system:nodes "https://$api_address"; done
  start_control_plane_for_kubelets "$api_address" --client-ca-file kubelet-client.crt
  for number in "${numbers[@]}"; do start_machine "$base" "$number"; done
  start kube-scheduler kube-scheduler "${alone[@]}"
  start kube-controller-manager kube-controller-manager "${alone[@]}" --flex-volume-plugin-dir "$CLUSTER_DIR/plugins" \
    --root-ca-file ca.crt --service-account-private-key-file tokens.key
  mkdir files
  start files busybox httpd -f -p 192.0.2.1:80 -h files
  write_busybox_image
  for number in "${numbers[@]}"; do
    RETRY_SECONDS=600 retry kubectl wait "node/n$number" --for=condition=Ready --timeout=20s
  done
  "$self" load busybox.tar
}

[[ ${1:-} == up || ${1:-} == down || -e /run/netns/$network ]] || fail "no cluster is up: start one with scripts/e2e --keep"
case ${1:-} in
  up)
    [[ ! -e /run/netns/$network ]] || fail "a cluster is up already: end it with tests/e2e/machines.sh down"
    tools=$("$repository/scripts/tools" etcd kubectl kubelet kube-{apiserver,scheduler,controller-manager} helm)
    base=$(PATH=$tools:$PATH "${self%/*}/disk.sh")
    rm -rf "$CLUSTER_DIR"
    mkdir --mode=700 "$CLUSTER_DIR"
    ln -s "$tools" "$CLUSTER_DIR/bin"
    ip netns add "$network"
    # In a session of its own, so that the cluster outlasts this terminal.
    setsid --wait ip netns exec "$network" "$self" --in-network "$base"
    ;;
  --in-network) start_cluster "$2" ;;
  run) exec ip netns exec "$network" "${@:2}" ;;
  on)
    # The last line is the command's exit status.
    output=$(printf '(%s\n) </dev/null 2>&1; printf "\\n%%s" $?\n' "$3" |
      "$self" run socat -t 300 - "TCP:192.0.2.1${2#n}:23,connect-timeout=5")
    printf '%s' "${output%$'\n'*}"
    [[ ${output##*$'\n'} == 0 ]]
    ;;
  monitor) echo "${*:3}" | socat -t 1 - "UNIX:$CLUSTER_DIR/$2.monitor" | tail -n +3 ;;
  load)
    cp "$2" "$CLUSTER_DIR/files/image.tar"
    # The sync lets the image outlast a loss of power.
    printf 'n%s\n' "${numbers[@]}" | xargs -P 0 -I NODE "$self" on NODE \
      'curl -sSf http://192.0.2.1/image.tar | ctr -n k8s.io images import - >/dev/null && sync'
    ;;
  down)
    if [[ -e /run/netns/$network ]]; then
      # Only this script puts processes into that network. One that is starting others may need a second look.
      while pids=$(ip netns pids "$network") && [[ $pids ]]; do xargs kill -KILL <<<"$pids" 2>/dev/null || true; done
      ip netns delete "$network"
    fi
    rm -rf "$CLUSTER_DIR"
    ;;
  *) fail "the top of this script lists its commands" ;;
esac
