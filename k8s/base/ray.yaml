# The shared cluster. KubeRay keeps its token in the Secret `nli-dist`, under `auth_token`.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: nli-dist
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300
    securityContext:
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
  headGroupSpec:
    rayStartParams: {num-cpus: "0", object-store-memory: "1000000000"}
    template:
      metadata:
        labels: {app.kubernetes.io/part-of: nli-dist}
      spec:
        enableServiceLinks: false
        securityContext:
          runAsNonRoot: true
          runAsUser: 1000
          runAsGroup: 1000
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: ray
            image: nli-dist
            envFrom:
              - secretRef: {name: nli-dist-job}
            env:
              - {name: MLFLOW_TRACKING_URI, value: "http://mlflow.nli-dist.svc:5000"}
              - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
            readinessProbe:
              httpGet: {path: /api/healthz, port: 52365}
              initialDelaySeconds: 10
              timeoutSeconds: 5
              failureThreshold: 6
            livenessProbe:
              httpGet: {path: /api/healthz, port: 52365}
              initialDelaySeconds: 30
              timeoutSeconds: 5
              failureThreshold: 60
            resources:
              requests: {cpu: "2", memory: 12Gi}
              limits: {cpu: "2", memory: 12Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            volumeMounts:
              - {name: shm, mountPath: /dev/shm}
        volumes:
          - name: shm
            emptyDir: {medium: Memory, sizeLimit: 2Gi}
  workerGroupSpecs:
    - groupName: cpu
      replicas: 1
      minReplicas: 1
      maxReplicas: 4
      rayStartParams: {object-store-memory: "2000000000"}
      template:
        metadata:
          labels: {app.kubernetes.io/part-of: nli-dist}
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: ray
              image: nli-dist
              envFrom:
                - secretRef: {name: nli-dist-job}
              env:
                - {name: MLFLOW_TRACKING_URI, value: "http://mlflow.nli-dist.svc:5000"}
                - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
              readinessProbe:
                httpGet: {path: /api/healthz, port: 52365}
                initialDelaySeconds: 10
                timeoutSeconds: 5
                failureThreshold: 6
              livenessProbe:
                httpGet: {path: /api/healthz, port: 52365}
                initialDelaySeconds: 30
                timeoutSeconds: 5
                failureThreshold: 60
              resources:
                requests: {cpu: "4", memory: 12Gi}
                limits: {cpu: "4", memory: 12Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: shm, mountPath: /dev/shm}
          volumes:
            - name: shm
              emptyDir: {medium: Memory, sizeLimit: 3Gi}
