# Installs the updates of Debian or Ubuntu and reboots, one node at a time, on weeknights, while Ceph is healthy.
# docs/guides/patch-night.md shows how to fit it to your cluster. It takes the place of reboot-for-updates.yaml.
# It needs the PodTemplates of ../templates/ceph.yaml, and the chart values controller.podNamespace,
# controller.allowEviction=true, agent.allowExec=true and agent.allowRepair={Exec,Reboot}.
#
# systemd-run starts apt as a unit of the node, where it may write, and does not count against the agent's memory.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: patch-night
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  probes:
  - name: updates
    exec:
      exitCodes: NodeProblemDetector
      command:
      - sh
      - -c
      - |
        plan=$(systemd-run --quiet --wait --pipe --collect apt-get --simulate --with-new-pkgs upgrade) || exit 2
        count=$(echo "$plan" | grep -c '^Inst ')
        echo "$count updates are available"
        [ "$count" = 0 ]
    reason: UpdatesAvailable
    periodSeconds: 3600
    timeoutSeconds: 120
    failureThreshold: 1
    onUnreachable: Error # A check that hangs asks for no reboot.
  # If the window closes between the updates and the reboot, this brings the node back on the next night.
  - name: sentinel
    file: {path: /run/reboot-required}
    expect: "!self.exists"
    reason: UpdatesInstalled
    periodSeconds: 60
    timeoutSeconds: 50
    failureThreshold: 1
    onUnreachable: Error
  conditions:
  - {type: UpdatesAvailable, trueWhen: Failing, severity: Notice, probes: [updates, sentinel]}
  actions:
  - name: patch
    when:
      anyOf: [{type: UpdatesAvailable, status: "True"}]
    maintenanceWindows:
    - days: [Mon, Tue, Wed, Thu]
      start: "22:00"
      end: "05:00"
      timeZone: Europe/Berlin
      except: [2027-12-20/2028-01-02] # Your freezes.
    repair:
      steps:
      - pod: {template: ceph-set-noout, runOn: OtherNode}
        required: true
        timeoutSeconds: 3600 # Time for Ceph to recover from the node before.
      - drain: {timeoutSeconds: 1800, deleteEmptyDirData: true}
      - exec:
          command: [systemd-run, --quiet, --wait, --pipe, --collect, --unit=nodepulse-patch,
            --setenv=DEBIAN_FRONTEND=noninteractive, --setenv=NEEDRESTART_SUSPEND=1,
            apt-get, --yes, --with-new-pkgs, -o, "DPkg::Options::=--force-confold", -o, "DPkg::Lock::Timeout=600", upgrade]
        required: true
        timeoutSeconds: 1800
      - reboot: {}
      verify:
      # No package is left half installed. Under the same unit name, this also fails while apt runs on past its timeout.
      - exec:
          command: [systemd-run, --quiet, --wait, --pipe, --collect, --unit=nodepulse-patch, sh, -c, "! dpkg --audit | grep ."]
      finally:
      - pod: {template: ceph-unset-noout, runOn: OtherNode}
  budget:
    maxDisrupted: 1
    countUnavailable: true # While a node is down or held for any other reason, none is patched.
