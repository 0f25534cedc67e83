# EKS Pod Identity. IAM roles for service accounts need no component, since they use port 443.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - network.yaml
