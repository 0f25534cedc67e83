# The Pod Identity Agent on the pod's node. The node's own metadata service stays blocked.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ray-identity
  namespace: nli-dist
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: nli-dist}
  policyTypes: [Egress]
  egress:
    - to: [{ipBlock: {cidr: 169.254.170.23/32}}, {ipBlock: {cidr: "fd00:ec2::23/128"}}]
      ports: [{port: 80}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mlflow-identity
  namespace: nli-dist
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: mlflow}
  policyTypes: [Egress]
  egress:
    - to: [{ipBlock: {cidr: 169.254.170.23/32}}, {ipBlock: {cidr: "fd00:ec2::23/128"}}]
      ports: [{port: 80}]
