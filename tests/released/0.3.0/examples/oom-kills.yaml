# Reports FrequentOOMKills when the node as a whole has run out of memory 3 times in 10 minutes. A container that is
# killed at its own limit is not a fault of the node, so it does not count. Every kill raises an Event.
#
# It needs Linux 5.0 or later, and the chart value agent.privileged=true.
apiVersion: nodepulse.io/v1alpha1
kind: NodeConditionPolicy
metadata:
  name: oom-kills
spec:
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  probes:
  - name: node-out-of-memory
    log:
      source: Kernel
      wholeRecord: true # So that a line break in the name of a process or a file starts no new line.
      pattern: '^Out of memory( \(oom_kill_allocating_task\))?: Killed process \d+ \((.*)\) total-vm:'
      minMatches: 3
      windowSeconds: 600
    reason: NodeOutOfMemory
    messageExpression: "string(self.matches) + ' processes killed in 10 minutes, the last: ' + self.groups[2]"
  - name: any-kill
    log:
      source: Kernel
      wholeRecord: true
      pattern: '^(?:(?:Memory cgroup out|Out) of memory(?: \(oom_kill_allocating_task\))?: )?Killed process \d+ \(.*\) total-vm:\d+kB'
    reason: OOMKill
  conditions:
  - {type: FrequentOOMKills, trueWhen: Failing, probes: [node-out-of-memory]}
