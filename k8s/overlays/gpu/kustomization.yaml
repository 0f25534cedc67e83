apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - path: gpu-group.yaml
    target: {kind: RayCluster, name: nli-dist}
images:
  - {name: nli-dist, newTag: 0.1.0-cuda}
