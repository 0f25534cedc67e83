- op: add
  path: /spec/workerGroupSpecs/-
  value:
    groupName: gpu
    replicas: 0
    minReplicas: 0
    maxReplicas: 4
    rayStartParams: {object-store-memory: "2000000000"}
    template:
      metadata:
        labels: {app.kubernetes.io/part-of: nli-dist}
      spec:
        serviceAccountName: nli-dist-job
        automountServiceAccountToken: false
        terminationGracePeriodSeconds: 120  # Ray drains the node meanwhile, and a worker saves a checkpoint
        tolerations:
          - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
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
              - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "110"}
            ports:
              - {name: metrics, containerPort: 8080}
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
              requests: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
              limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            volumeMounts:
              - {name: shm, mountPath: /dev/shm}
        volumes:
          - name: shm
            emptyDir: {medium: Memory, sizeLimit: 4Gi}
