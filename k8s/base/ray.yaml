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
        annotations:  # every job is lost with the head
          cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
          karpenter.sh/do-not-disrupt: "true"
      spec:
        serviceAccountName: nli-dist-job
        automountServiceAccountToken: true  # for Ray's autoscaler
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
            ports:  # KubeRay gives the head's Service only the ports that are listed
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
              - {name: metrics, containerPort: 8080}
              - {name: as-metrics, containerPort: 44217}
              - {name: dash-metrics, containerPort: 44227}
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
          serviceAccountName: nli-dist-job
          automountServiceAccountToken: false
          terminationGracePeriodSeconds: 120  # Ray drains the node meanwhile, and a worker saves a checkpoint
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
---
# A drain of the head's node waits until someone deletes the head pod, for example when no job is running.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nli-dist-head
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {ray.io/cluster: nli-dist, ray.io/node-type: head}
