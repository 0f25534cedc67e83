# Each replica follows the alias, so a promotion or a rollback needs no restart. KubeRay makes the Service `serving-serve-svc`.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: serving
spec:
  serveConfigV2: |
    proxy_location: EveryNode
    http_options: {host: 0.0.0.0, port: 8000}
    logging_config: {enable_access_log: false}
    applications:
      - name: nli-dist
        import_path: nli_dist.serving.deployment:build
        args: {model: "models:/nli@champion", cpus: 2}  # all of a worker pod, so each replica has its own
        deployments:
          - name: Replica
            autoscaling_config: {min_replicas: 2, max_replicas: 8, target_ongoing_requests: 16, downscale_delay_s: 600}
  excludeHeadPodFromServeSvc: true
  rayClusterConfig:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 60
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", object-store-memory: "500000000"}
      template:
        metadata:
          labels: {app.kubernetes.io/component: serving}
          annotations:  # the workers restart if they lose the head
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
            karpenter.sh/do-not-disrupt: "true"
        spec:
          automountServiceAccountToken: true  # for Ray's autoscaler, under an account that KubeRay makes
          enableServiceLinks: false  # they would define MLFLOW_PORT as tcp://...
          securityContext: &pod-security
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: ray
              image: nli-dist
              envFrom: &secrets
                - secretRef: {name: nli-dist-serving}
                - secretRef: {name: nli-dist-serving-token}
              env: &variables
                - {name: MLFLOW_TRACKING_URI, value: "http://mlflow.nli-dist.svc:5000"}
                - {name: MLFLOW_ENABLE_PROXY_MULTIPART_DOWNLOAD, value: "false"}  # through MLflow: these pods have no key to the bucket
                - {name: HF_HUB_OFFLINE, value: "1"}
                - {name: RAY_SERVE_PROXY_PREFER_LOCAL_NODE_ROUTING, value: "0"}  # else open connections never reach a new replica
                - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "110"}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
                - {name: metrics, containerPort: 8080}
              readinessProbe:
                httpGet: {path: /api/healthz, port: 52365}
                initialDelaySeconds: 10
                timeoutSeconds: 5
                failureThreshold: 6
              livenessProbe: &liveness
                httpGet: {path: /api/healthz, port: 52365}
                initialDelaySeconds: 30
                timeoutSeconds: 5
                failureThreshold: 60
              resources:
                requests: {cpu: "1", memory: 6Gi}
                limits: {cpu: "2", memory: 6Gi}
              securityContext: &container-security
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts: &mounts
                - {name: shm, mountPath: /dev/shm}
          volumes: &volumes
            - name: shm
              emptyDir: {medium: Memory, sizeLimit: 1Gi}
    workerGroupSpecs:
      - groupName: replicas
        replicas: 2
        minReplicas: 2
        maxReplicas: 8
        rayStartParams: {num-cpus: "2", object-store-memory: "500000000"}
        template:
          metadata:
            labels: {app.kubernetes.io/component: serving}
          spec:
            automountServiceAccountToken: false
            terminationGracePeriodSeconds: 120  # Ray drains the node meanwhile
            enableServiceLinks: false
            securityContext: *pod-security
            containers:
              - name: ray
                image: nli-dist
                envFrom: *secrets
                env: *variables
                ports:
                  - {name: serve, containerPort: 8000}
                  - {name: metrics, containerPort: 8080}
                readinessProbe:  # Serve's proxy, which fails this while its node drains
                  httpGet: {path: /-/healthz, port: 8000}
                  periodSeconds: 5
                  timeoutSeconds: 5
                  failureThreshold: 1
                livenessProbe: *liveness
                resources:  # with room for two versions during a promotion
                  requests: {cpu: "2", memory: 6Gi}
                  limits: {cpu: "3", memory: 6Gi}
                securityContext: *container-security
                volumeMounts: *mounts
            volumes: *volumes
---
# A drain leaves at least one ready worker. KubeRay's pods have no scale, so a budget must give a number, and not maxUnavailable.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: serving-workers
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: serving, ray.io/node-type: worker}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: serving-head
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: serving, ray.io/node-type: head}
