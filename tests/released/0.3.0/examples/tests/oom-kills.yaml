apiVersion: test.nodepulse.io/v1alpha1
kind: PolicyTest
policies: [../oom-kills.yaml]
tests:
- name: the third kill in ten minutes sets the condition, until the first is that old
  steps:
  - log:
    - &node 'Out of memory: Killed process 4711 (stress) total-vm:8392704kB, anon-rss:7340032kB, file-rss:4kB'
    - *node
    wait: 5m
    expect: {conditions: {FrequentOOMKills: "False"}, events: [OOMKill]}
  - log: 'Out of memory (oom_kill_allocating_task): Killed process 4711 (stress) total-vm:8392704kB, anon-rss:7340032kB, file-rss:4kB'
    expect:
      conditions: {FrequentOOMKills: {status: "True", message: "3 processes killed in 10 minutes, the last: stress"}}
      events: [OOMKill, NodeOutOfMemory]
  - wait: 5m
    expect: {conditions: {FrequentOOMKills: "False"}}
- name: a container that outgrows its own limit is only an Event
  steps:
  - log:
    - &container 'Memory cgroup out of memory: Killed process 4711 (stress) total-vm:8392704kB, anon-rss:7340032kB, file-rss:4kB'
    - *container
    - *container
    expect: {conditions: {FrequentOOMKills: "False"}, events: [OOMKill]}
- name: ordinary lines are no fault, although some resemble one
  steps:
  - log:
    - 'stress invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=999'
    - 'oom_reaper: reaped process 4711 (stress), now anon-rss:0kB, file-rss:0kB, shmem-rss:0kB'
    - 'systemd[1]: Listening on systemd-oomd.socket - Userspace Out-Of-Memory (OOM) Killer Socket.'
    expect: {conditions: {FrequentOOMKills: "False"}, events: []}
