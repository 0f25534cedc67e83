# GKE's metadata server. The second address is for Dataplane V2.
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
    - to: [{ipBlock: {cidr: 169.254.169.252/32}}]
      ports: [{port: 988}]
    - to: [{ipBlock: {cidr: 169.254.169.254/32}}]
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
    - to: [{ipBlock: {cidr: 169.254.169.252/32}}]
      ports: [{port: 988}]
    - to: [{ipBlock: {cidr: 169.254.169.254/32}}]
      ports: [{port: 80}]
