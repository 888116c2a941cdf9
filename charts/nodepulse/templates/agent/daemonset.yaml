{{- $agent := .Values.agent }}
{{- $this := dict "root" $ "component" "agent" "values" $agent }}
{{- /* An upgrade with --reuse-values does not see a new chart's defaults. */}}
{{- $outputDir := ternary ($agent.outputDir | default "/var/lib/nodepulse/output") "" (has "Exec" ($agent.allowRepair | default list)) }}
{{- $loopback := ternary "" "127.0.0.1" (or $agent.exposeMetrics .Values.podMonitor.enabled false) -}}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "nodepulse.metadata" $this | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "nodepulse.selector" $this | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    # A node has one port and one lock for an agent, so the old one goes first.
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ $agent.maxUnavailable }}}
  template:
    metadata: {{- include "nodepulse.podMetadata" $this | nindent 6 }}
    spec:
      {{- include "nodepulse.podSpec" $this | nindent 6 }}
      # Probes see the network and resolve names as the node does, whether or not the Pod network is up.
      hostNetwork: true
      dnsPolicy: Default
      {{- if $agent.allowExec }}
      # Commands see the node's /proc. ps, pgrep and systemctl go wrong unless its process IDs are also their own.
      hostPID: true
      hostIPC: true
      {{- end }}
      containers:
        - {{- include "nodepulse.container" $this | nindent 10 }}
          args:
            - agent
            - --host-root=/host
            - --state-dir=/state
            - --listen={{ $loopback | default "$(POD_IP)" }}:{{ $agent.port }}
            {{- include "nodepulse.logArgs" $ | nindent 12 }}
            {{- if $agent.allowExec }}
            - --allow-exec
            {{- end }}
            {{- with $agent.allowRepair }}
            - --allow-repair={{ join "," . }}
            {{- end }}
            {{- with $outputDir }}
            - {{ print "--output-dir=" . | quote }}
            {{- end }}
            {{- with $agent.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- with $agent.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- include "nodepulse.endpoints" (dict "port" $agent.port "host" $loopback) | nindent 10 }}
          securityContext:
            # Much of what probes read on a host is for root only.
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            {{- /* OpenShift's default type, container_t, may not read the host's files. */}}
            {{- $onOpenShift := .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
            {{- with $agent.seLinuxOptions | default (ternary (dict "type" "spc_t") dict $onOpenShift) }}
            seLinuxOptions: {{ toJson . }}
            {{- end }}
            {{- if $agent.privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              {{- if $agent.allowExec }}
              add: [SYS_CHROOT]
              {{- end }}
            {{- end }}
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: state, mountPath: /state}
            {{- with $outputDir }}
            # At the node's own path, which is the one that an attempt names.
            - {name: output, mountPath: {{ quote . }}}
            {{- end }}
      volumes:
        - {name: host, hostPath: {path: /, type: Directory}}
        - {name: state, hostPath: {path: {{ $agent.stateDir | quote }}, type: DirectoryOrCreate}}
        {{- with $outputDir }}
        - {name: output, hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}}
        {{- end }}
