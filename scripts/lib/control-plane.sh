# shellcheck shell=bash
# A throwaway etcd and kube-apiserver. The caller sets CLUSTER_DIR to an empty folder, which takes all state and logs.

started=()

# Runs a program in the background, logging to NAME.log.
#   start NAME COMMAND...
start() {
  "${@:2}" </dev/null &>"$CLUSTER_DIR/$1.log" &
  started+=($!)
}

# Repeats a command until it succeeds. After RETRY_SECONDS or two minutes, or once a started program has ended, shows the
# logs and fails.
#   retry COMMAND...
retry() {
  local deadline=$((SECONDS + ${RETRY_SECONDS:-120})) pid
  until "$@" &>"$CLUSTER_DIR/retry.log"; do
    for pid in "${started[@]}"; do kill -0 "$pid" 2>/dev/null || deadline=0; done
    if ((SECONDS >= deadline)); then
      tail --lines 10 "$CLUSTER_DIR"/*.log >&2
      echo "gave up waiting for: $*" >&2
      return 1
    fi
    sleep 0.2
  done
}

# Makes a user, and NAME.kubeconfig to act as it. Call it before start_control_plane.
#   add_user NAME USER GROUP SERVER_URL
add_user() {
  local token
  token=$(openssl rand -hex 24)
  echo "$token,$2,$2,$3" >>"$CLUSTER_DIR/tokens.csv"
  cat >"$CLUSTER_DIR/$1.kubeconfig" <<END
apiVersion: v1
kind: Config
clusters:
  - name: local
    cluster: {server: "$4", certificate-authority: "$CLUSTER_DIR/ca.crt"}
users:
  - name: $1
    user: {token: "$token"}
contexts:
  - name: local
    context: {cluster: local, user: $1}
current-context: local
END
}

# Returns once the API server is ready, with KUBECONFIG exported for an administrator.
#   start_control_plane ADDRESS API_PORT ETCD_PORT ETCD_PEER_PORT [KUBE_APISERVER_FLAG...]
start_control_plane() {
  local address=$1 port=$2 etcd=http://127.0.0.1:$3 peer=http://127.0.0.1:$4
  add_user admin admin system:masters "https://$address:$port"
  export KUBECONFIG=$CLUSTER_DIR/admin.kubeconfig KUBECACHEDIR=$CLUSTER_DIR/cache
  openssl genrsa -out "$CLUSTER_DIR/tokens.key" 2048 2>/dev/null
  # The API server makes its own certificate, followed by the authority that signed it.
  ln -s certificates/apiserver.crt "$CLUSTER_DIR/ca.crt"
  start etcd etcd --data-dir "$CLUSTER_DIR/etcd" --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
    --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer"
  start kube-apiserver kube-apiserver --etcd-servers "$etcd" --cert-dir "$CLUSTER_DIR/certificates" \
    --bind-address "$address" --advertise-address "$address" --secure-port "$port" \
    --token-auth-file "$CLUSTER_DIR/tokens.csv" --authorization-mode Node,RBAC \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$CLUSTER_DIR/tokens.key" --service-account-signing-key-file "$CLUSTER_DIR/tokens.key" \
    --service-cluster-ip-range 198.51.100.0/24 "${@:5}"
  retry kubectl get --raw /readyz
  retry kubectl get namespace default
}

# The same for real kubelets, which are to trust kubelet-client.crt. It needs a network namespace of its own.
#   start_control_plane_for_kubelets ADDRESS [KUBE_APISERVER_FLAG...]
start_control_plane_for_kubelets() {
  local client=$CLUSTER_DIR/kubelet-client
  # The certificate is its own authority.
  openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /O=system:masters/CN=kubelet-client \
    -out "$client.crt" -keyout "$client.key" 2>/dev/null
  start_control_plane "$1" 443 2379 2380 --kubelet-client-certificate "$client.crt" --kubelet-client-key "$client.key" \
    --allow-privileged --enable-admission-plugins NodeRestriction --kubelet-preferred-address-types InternalIP "${@:2}"
}
