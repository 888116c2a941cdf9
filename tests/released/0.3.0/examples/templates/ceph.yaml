# Two PodTemplates for ../actions/patch-night.yaml. They are for a Ceph whose OSDs run on the nodes themselves, as with
# cephadm, and whose CRUSH map has each host under the first part of its node's name. Rook sets noout by itself when a
# node is drained: there, keep only the wait of the first template.
#
# They need a Secret in their namespace, with a key that may do no more than they do:
#
#   ceph config generate-minimal-conf > ceph.conf
#   ceph auth get-or-create client.nodepulse mgr 'allow r' \
#     mon 'allow r, allow command "osd set-group", allow command "osd unset-group",
#          allow command "config-key set" with key prefix nodepulse/, allow command "config-key rm" with key prefix nodepulse/,
#          allow command "config-key exists" with key prefix nodepulse/' > keyring
#   kubectl -n NAMESPACE create secret generic ceph --from-file=ceph.conf --from-file=keyring
#
# A key in Ceph marks the flag as nodepulse's own, so that a noout which a person has set is never taken away.
apiVersion: v1
kind: PodTemplate
metadata:
  name: ceph-set-noout
template:
  spec:
    automountServiceAccountToken: false
    securityContext: {runAsNonRoot: true, runAsUser: 167, seccompProfile: {type: RuntimeDefault}}
    containers:
    - name: ceph
      image: quay.io/ceph/ceph:v19
      command:
      - sh
      - -ec
      - |
        trap 'exit 1' TERM
        until health=$(ceph health) && [ "${health%% *}" = HEALTH_OK ]; do
          echo "waiting for Ceph: $health"
          sleep 10
        done
        buckets=$(ceph osd crush dump)
        host=${NODE_NAME%%.*}
        if echo "$buckets" | grep -qF "\"name\": \"$host\""; then
          ceph config-key set "nodepulse/noout/$host" "$NODEPULSE_REPAIR"
          ceph osd set-group noout "$host"
        fi
      env: [{name: CEPH_ARGS, value: --id nodepulse --keyring /etc/ceph/keyring}]
      volumeMounts: [{name: ceph, mountPath: /etc/ceph}]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
    volumes: [{name: ceph, secret: {secretName: ceph}}]
---
apiVersion: v1
kind: PodTemplate
metadata:
  name: ceph-unset-noout
template:
  spec:
    automountServiceAccountToken: false
    securityContext: {runAsNonRoot: true, runAsUser: 167, seccompProfile: {type: RuntimeDefault}}
    containers:
    - name: ceph
      image: quay.io/ceph/ceph:v19
      command:
      - sh
      - -ec
      - |
        host=${NODE_NAME%%.*}
        if ceph config-key exists "nodepulse/noout/$host"; then
          ceph osd unset-group noout "$host"
          ceph config-key rm "nodepulse/noout/$host"
        else
          [ $? = 2 ] # There is no such key. Anything else is an error.
        fi
      env: [{name: CEPH_ARGS, value: --id nodepulse --keyring /etc/ceph/keyring}]
      volumeMounts: [{name: ceph, mountPath: /etc/ceph}]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
    volumes: [{name: ceph, secret: {secretName: ceph}}]
