# A pod reads the alias once, when it starts. After a promotion: kubectl rollout restart deployment/serving
apiVersion: v1
kind: Service
metadata:
  name: serving
spec:
  selector: {app.kubernetes.io/name: serving}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: serving
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: serving}
  template:
    metadata:
      labels: {app.kubernetes.io/name: serving}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # they would define MLFLOW_PORT as tcp://...
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: serving
          image: nli-dist
          command: [mlflow, models, serve, -m, "models:/nli@champion", --env-manager, local]
          envFrom:
            - secretRef: {name: nli-dist-serving}
          env:
            - {name: MLFLOW_TRACKING_URI, value: "http://mlflow.nli-dist.svc:5000"}
            - {name: MLFLOW_HOST, value: 0.0.0.0}
            - {name: MLFLOW_PORT, value: "8000"}
            - {name: MLFLOW_ENABLE_PROXY_MULTIPART_DOWNLOAD, value: "false"}  # through MLflow: this pod cannot reach the bucket
            - {name: MLFLOW_DISABLE_TELEMETRY, value: "true"}
            - {name: HF_HUB_OFFLINE, value: "1"}
            - {name: OMP_NUM_THREADS, value: "2"}  # else torch counts the node's cores, not the limit
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /ping, port: http}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /ping, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /ping, port: http}
            timeoutSeconds: 10
            failureThreshold: 12
          lifecycle:
            preStop:
              sleep: {seconds: 5}  # until the Service has stopped sending requests
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
