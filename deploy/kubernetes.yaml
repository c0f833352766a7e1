# An application with herdgate as a native sidecar, for Kubernetes 1.29 or later.
# Replace both images, the addresses and the rule. Then:
#
#   kubectl create secret generic herdgate --from-literal=redis-password=... --from-literal=db-password=...
#   kubectl apply -f deploy/kubernetes.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: herdgate
data:
  herdgate.toml: |
    # Only the pod's own containers reach this address.
    listen = "127.0.0.1:6380"
    drain_timeout = "10s"

    # The kubelet and Prometheus come by the pod's address.
    [admin]
    listen = "0.0.0.0:9380"

    [log]
    format = "json"

    # The defaults are Redis's own, and far above this container's memory limit.
    [limits]
    max_request_size = "32MiB"
    max_bulk_size = "32MiB"
    max_backlog = "32MiB"

    [redis]
    url = "redis://redis:6379"
    password_file = "/run/secrets/herdgate/redis-password"

    [origins.shops]
    url = "postgres://shops@postgres/shops"
    password_file = "/run/secrets/herdgate/db-password"
    # For each pod, so the database may see this many times the replicas.
    max_concurrency = 8

    [[rules]]
    name = "shop"
    pattern = "cache:shop:<id:int>"
    origin = "shops"
    query = "SELECT * FROM shop WHERE id = $1"
    ttl = "30m"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 3
  selector:
    matchLabels: { app: shop }
  template:
    metadata:
      labels: { app: shop }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9380"
    spec:
      # The application's time to stop, and then drain_timeout.
      terminationGracePeriodSeconds: 45
      initContainers:
        - name: herdgate
          image: registry.example.com/herdgate:0.1.0
          # This makes it a sidecar: it starts before the application and stops after it.
          restartPolicy: Always
          ports:
            - { name: herdgate-admin, containerPort: 9380 }
          # The application starts once Redis can be reached through the proxy.
          startupProbe:
            httpGet: { path: /readyz, port: 9380 }
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: { path: /healthz, port: 9380 }
            periodSeconds: 10
            timeoutSeconds: 3
          # This takes the whole pod out of its Services while Redis is away.
          # Remove it if the application can serve without Redis.
          readinessProbe:
            httpGet: { path: /readyz, port: 9380 }
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { cpu: "1", memory: 256Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          # No subPath, which would keep changes to the ConfigMap from arriving.
          volumeMounts:
            - { name: herdgate-config, mountPath: /etc/herdgate, readOnly: true }
            - { name: herdgate-secrets, mountPath: /run/secrets/herdgate, readOnly: true }
      containers:
        - name: shop
          image: registry.example.com/shop:1.0.0
          env:
            - { name: REDIS_HOST, value: 127.0.0.1 }
            - { name: REDIS_PORT, value: "6380" }
            # Redis decides who may read what, so the application still brings its password.
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: { name: herdgate, key: redis-password }
      volumes:
        - name: herdgate-config
          configMap: { name: herdgate }
        - name: herdgate-secrets
          secret: { secretName: herdgate }
