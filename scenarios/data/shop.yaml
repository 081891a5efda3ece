apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 6
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      nodeSelector: {pool: ci}
      containers:
        - name: web
          image: web:1
          resources:
            requests: {cpu: 3, memory: 4Gi}
