# A search in eight shards. With the scenario and its files in one folder, of under 1 MiB:
#
#   kubectl create configmap ebbtide-plan --from-file=imported/
#   kubectl apply -f plan-job.yaml && kubectl wait --for=condition=complete --timeout=6h job/ebbtide-plan
#   kubectl logs -l job-name=ebbtide-plan --tail=-1 > shards.log
#   ebbtide plan imported/scenario.yaml --merge shards.log --write best-groups.yaml
#
# For larger traces, mount a volume in place of the ConfigMap. Give --merge the same flags as here.
apiVersion: batch/v1
kind: Job
metadata: {name: ebbtide-plan}
spec:
  completionMode: Indexed
  completions: 8   # as in --shard
  parallelism: 8
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: plan
          image: ebbtide:0.1.0   # built from deploy/Containerfile
          args: [plan, /scenario/scenario.yaml, "--shard=$(JOB_COMPLETION_INDEX)/8", --threads=2]
          resources:
            requests: {cpu: 2, memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts: [{name: scenario, mountPath: /scenario, readOnly: true}]
      volumes: [{name: scenario, configMap: {name: ebbtide-plan}}]
