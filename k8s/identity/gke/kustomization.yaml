# Workload Identity Federation for GKE. Every node pool must use GKE's metadata server, or pods get the node's identity.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - network.yaml
