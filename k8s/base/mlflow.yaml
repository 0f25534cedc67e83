apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app.kubernetes.io/name: mlflow}
  ports:
    - {name: http, port: 5000, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: mlflow}
  template:
    metadata:
      labels: {app.kubernetes.io/name: mlflow}
    spec:
      serviceAccountName: nli-dist-mlflow
      automountServiceAccountToken: false
      enableServiceLinks: false  # they would define MLFLOW_PORT as tcp://...
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: logins
          image: nli-dist
          workingDir: /etc/mlflow
          command: [python, create_logins.py]
          envFrom:
            - configMapRef: {name: mlflow-settings}
          env:
            - name: PGPASSWORD
              valueFrom: {secretKeyRef: {name: nli-dist-postgres, key: POSTGRES_PASSWORD}}
            - name: JOB_USERNAME
              valueFrom: {secretKeyRef: {name: nli-dist-job, key: MLFLOW_TRACKING_USERNAME}}
            - name: JOB_PASSWORD
              valueFrom: {secretKeyRef: {name: nli-dist-job, key: MLFLOW_TRACKING_PASSWORD}}
            - name: SERVING_USERNAME
              valueFrom: {secretKeyRef: {name: nli-dist-serving, key: MLFLOW_TRACKING_USERNAME}}
            - name: SERVING_PASSWORD
              valueFrom: {secretKeyRef: {name: nli-dist-serving, key: MLFLOW_TRACKING_PASSWORD}}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "2", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: files, mountPath: /etc/mlflow}
      containers:
        - name: mlflow
          image: nli-dist
          command: [mlflow, server, --app-name, basic-auth]
          envFrom:
            - configMapRef: {name: mlflow-settings}
            - secretRef: {name: nli-dist-mlflow}
          env:
            - name: PGPASSWORD
              valueFrom: {secretKeyRef: {name: nli-dist-postgres, key: POSTGRES_PASSWORD}}
          ports:
            - {name: http, containerPort: 5000}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 3Gi}
            limits: {cpu: "2", memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: files, mountPath: /etc/mlflow}
      volumes:
        - name: files
          configMap: {name: mlflow-files}
