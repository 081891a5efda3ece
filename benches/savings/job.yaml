# Neither of the other autoscalers evicts a job with these annotations.
metadata:
  annotations: {karpenter.sh/do-not-disrupt: "true", cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
