apiVersion: datadoghq.com/v1alpha1
kind: ExtendedDaemonSet
metadata: {name: agent, namespace: monitoring}
spec:
  strategy:
    canary:
      replicas: 2
      duration: 10m
      nodeAntiAffinityKeys: [topology.kubernetes.io/zone]
    rollingUpdate: {maxUnavailable: 10%, slowStartAdditiveIncrease: 5}
  template:
    spec:
      containers:
        - name: agent
          image: agent:v4
          resources:
            requests: {cpu: 700m, memory: 256Mi}
      tolerations: [{operator: Exists}]
