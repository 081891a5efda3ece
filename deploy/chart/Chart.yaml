apiVersion: v2
name: ebbtide
description: A controller for the life of Kubernetes nodes
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.30.0-0"
