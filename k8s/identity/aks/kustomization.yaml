# Microsoft Entra Workload ID. Its webhook gives a token only to pods with this label.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
labels:
  - pairs: {azure.workload.identity/use: "true"}
    fields:
      - {kind: RayCluster, path: spec/headGroupSpec/template/metadata/labels}
      - {kind: RayCluster, path: spec/workerGroupSpecs/template/metadata/labels}
patches:
  - target: {kind: Deployment, name: mlflow}
    patch: |
      - {op: add, path: /spec/template/metadata/labels/azure.workload.identity~1use, value: "true"}
