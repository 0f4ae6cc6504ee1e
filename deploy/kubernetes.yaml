# A daemon on each GPU node. Build the image with deploy/Containerfile, and put its name below.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cuzk
data:
  cuzk.toml: |
    [daemon]
    listen = "0.0.0.0:9820"
    status_listen = "0.0.0.0:9821"
    # If the cluster's pods and nodes are outside the private ranges, name theirs in allow_from.

    [srs]
    param_cache = "/params"
    preload = ["winning-32g", "wpost-32g", "porep-32g"]
    # The keys' volume is read-only. For derived keys, mount a lasting, writable volume at /derived, and
    # write derived_cache = "/derived" in place of the next line.
    derive = []

    [logging]
    format = "json"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cuzk
spec:
  selector:
    matchLabels:
      app: cuzk
  template:
    metadata:
      labels:
        app: cuzk
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9821"
    spec:
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      # A drain lasts as long as the queue.
      terminationGracePeriodSeconds: 1800
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532 }
      containers:
        - name: cuzk
          image: cuzk:latest
          # Pull a new image on each node before an update, or its download lengthens the gap.
          imagePullPolicy: IfNotPresent
          args: [serve, --config, /etc/cuzk/cuzk.toml]
          env:
            - { name: XDG_CACHE_HOME, value: /state/cache }
            - { name: XDG_STATE_HOME, value: /state }
          ports:
            - { name: grpc, containerPort: 9820 }
            - { name: http, containerPort: 9821 }
          resources:
            requests: { cpu: "4" }
            # The host budget follows this limit.
            limits: { nvidia.com/gpu: 1, memory: 64Gi }
          readinessProbe:
            grpc: { port: 9820 }
            periodSeconds: 2
          # Not the health service, which says NOT_SERVING while keys load.
          livenessProbe:
            httpGet: { path: /metrics, port: http }
            initialDelaySeconds: 30
            timeoutSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: configuration, mountPath: /etc/cuzk, readOnly: true }
            - { name: params, mountPath: /params, readOnly: true }
            - { name: state, mountPath: /state }
      volumes:
        - name: configuration
          configMap: { name: cuzk }
        - name: params
          hostPath: { path: /var/tmp/filecoin-proof-parameters, type: Directory }
        # The keys' digests and the history outlast the pod. On each node, make the directory first:
        #   install -d -o 65532 /var/lib/cuzk
        - name: state
          hostPath: { path: /var/lib/cuzk, type: Directory }
---
# For Curio on the same nodes: its Address is cuzk:9820.
apiVersion: v1
kind: Service
metadata:
  name: cuzk
spec:
  selector:
    app: cuzk
  internalTrafficPolicy: Local
  # A node has no other daemon, and one that drains or loads its keys still proves PoSt. So during a
  # rolling update, calls are refused only from the old pod's exit until the new one listens.
  publishNotReadyAddresses: true
  ports:
    - { name: grpc, port: 9820, appProtocol: kubernetes.io/h2c }
---
# For a shared pool. A Service balances connections and Curio opens only one, so put HAProxy in
# between, with this name, which lists every ready daemon, in a `server-template`.
apiVersion: v1
kind: Service
metadata:
  name: cuzk-pool
spec:
  selector:
    app: cuzk
  clusterIP: None
  ports:
    - { name: grpc, port: 9820 }
    - { name: http, port: 9821 }
