# What `nli-dist submit` and `nli-dist jobs` need, and no more. Bind people and CI to the same Role.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nli-dist-submitter
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nli-dist-submitter
rules:
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [create, get, list, delete]}
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: [get]}
  - {apiGroups: [""], resources: [pods, events], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nli-dist-submitter
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nli-dist-submitter}
subjects:
  - {kind: ServiceAccount, name: nli-dist-submitter}
