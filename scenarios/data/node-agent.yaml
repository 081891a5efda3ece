apiVersion: apps/v1
kind: DaemonSet
metadata: {name: node-agent, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: node-agent}
  template:
    metadata:
      labels: {app: node-agent}
    spec:
      tolerations: [{operator: Exists}]
      containers:
        - name: agent
          image: node-agent:1
          resources:
            requests: {cpu: 300m, memory: 512Mi}
