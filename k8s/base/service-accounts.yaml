# With workload identity, the cloud grants these two access to the bucket, and no Secret holds a key.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nli-dist-job
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nli-dist-mlflow
automountServiceAccountToken: false
