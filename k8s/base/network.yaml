# Nothing passes but DNS and what the policies below allow. The pods that train and submit jobs, and no others,
# carry the label `app.kubernetes.io/part-of: nli-dist`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: default
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ray
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: nli-dist}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:  # on any port: Ray, gloo and NCCL choose theirs at random
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: nli-dist}
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: ray-system}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports: [{port: 8265}]
    - from:  # Prometheus, for the metrics of each node, the autoscaler and the dashboard
        - namespaceSelector:
            matchLabels: {nli-dist/monitoring: "true"}
      ports: [{port: 8080}, {port: 44217}, {port: 44227}]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: nli-dist}
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: mlflow}
      ports: [{port: 5000}]
    - ports: [{port: 443}, {port: 6443}]  # the bucket, the Hub, and the API server for the autoscaler
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mlflow
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: mlflow}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: nli-dist}
        - podSelector:
            matchLabels: {app.kubernetes.io/component: serving}
        - namespaceSelector:
            matchLabels: {nli-dist/client: "true"}
      ports: [{port: 5000}]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: postgres}
      ports: [{port: 5432}]
    - ports: [{port: 443}]  # the bucket
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: postgres
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: postgres}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: mlflow}
      ports: [{port: 5432}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: serving-cluster
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: serving}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: serving}
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: ray-system}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports: [{port: 8265}]
    - from:
        - namespaceSelector:
            matchLabels: {nli-dist/client: "true"}
      ports: [{port: 8000}]
    - from:  # Prometheus, for the server's /metrics and Ray's own
        - namespaceSelector:
            matchLabels: {nli-dist/monitoring: "true"}
      ports: [{port: 8000}, {port: 8080}]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: serving}
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: mlflow}
      ports: [{port: 5000}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: serving-head
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: serving, ray.io/node-type: head}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 443}, {port: 6443}]  # the API server, for the autoscaler
