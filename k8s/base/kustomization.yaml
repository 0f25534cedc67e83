apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: nli-dist
resources:
  - namespace.yaml
  - rbac.yaml
  - service-accounts.yaml
  - ray.yaml
  - postgres.yaml
  - mlflow.yaml
  - serving.yaml
  - network.yaml
configMapGenerator:
  - name: mlflow-files
    files: [mlflow/auth.ini, mlflow/create_logins.py]
  - name: mlflow-settings
    literals:
      - MLFLOW_ARTIFACTS_DESTINATION=s3://BUCKET/mlflow
      - MLFLOW_SERVER_ALLOWED_HOSTS=mlflow.nli-dist.svc:5000,mlflow.nli-dist.svc.cluster.local:5000,localhost:*,127.0.0.1:*
      - MLFLOW_HOST=0.0.0.0
      - MLFLOW_PORT=5000
      - MLFLOW_WORKERS=2
      - MLFLOW_AUTH_CONFIG_PATH=/etc/mlflow/auth.ini
      - MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
      - MLFLOW_DISABLE_TELEMETRY=true
      # PostgreSQL's client fills this empty address from the PG* variables, so no address holds the password.
      - MLFLOW_BACKEND_STORE_URI=postgresql+psycopg2://
      - PGHOST=postgres.nli-dist.svc
      - PGPORT=5432
      - PGDATABASE=mlflow
      - PGUSER=mlflow
