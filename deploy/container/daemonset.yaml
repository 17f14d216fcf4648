# One node on each host that is labelled iacp=node. docs/install.md has the steps.
apiVersion: v1
kind: Namespace
metadata:
  name: iacp
  labels:
    # Host networking and host paths are allowed at no stricter level.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: iacp
  namespace: iacp
data:
  iacp.toml: |
    data_dir = "/var/lib/iacp"
    listen = ["0.0.0.0:4700"]

    [admission]
    roster = "/etc/iacp-roster/roster.pem"

    # The host's loopback, where the kubelet's probes reach it.
    [api]
    listen = "127.0.0.1:4780"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: iacp
  namespace: iacp
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: iacp
  # A node is ready once it has caught up, so an update never has two of them out.
  minReadySeconds: 10
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: iacp
    spec:
      nodeSelector:
        iacp: node
      # Peers must see the address that the roster lists, with no NAT between.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsUser: 4700
        runAsGroup: 4700
        runAsNonRoot: true
        # It forbids io_uring, so the node takes mio. For io_uring, name a Localhost profile that
        # allows io_uring_setup, io_uring_enter and io_uring_register.
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # The kubelet makes the folder as root.
        - name: own
          image: &image iacp:0.1.0
          command: [chown, "4700:4700", /var/lib/iacp]
          securityContext:
            runAsUser: 0
            runAsNonRoot: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          resources: &small
            limits: {cpu: 500m, memory: 256Mi}
          volumeMounts:
            - &data {name: data, mountPath: /var/lib/iacp}
        # Makes the key if there is none, and logs the node as a roster lists it.
        - name: key
          image: *image
          command:
            - sh
            - -ec
            - iacp init "$(mktemp -d)" --data-dir /var/lib/iacp --advertise "$HOST_IP:4700" --json
          env:
            - name: HOST_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: *small
          volumeMounts:
            - *data
            - {name: scratch, mountPath: /tmp}
      containers:
        - name: iacp
          image: *image
          command: [iacp, run, -c, /etc/iacp/iacp.toml]
          securityContext: *confined
          # On a dedicated host, "auto" spreads over all CPUs, and a CPU limit would throttle them.
          # On a shared one, use the kubelet's static CPU policy and a limit of whole CPUs equal to
          # the request: they become the pod's cpuset, and "auto" keeps to it.
          resources:
            requests: {cpu: "1"}
            limits: {memory: 8Gi}
          ports:
            - {name: overlay, containerPort: 4700, protocol: UDP}
          # Ten minutes to read the records into memory.
          startupProbe:
            httpGet: &alive {host: 127.0.0.1, port: 4780, path: /healthz}
            periodSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: *alive
            periodSeconds: 10
            failureThreshold: 3
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 4780, path: /readyz}
            periodSeconds: 5
          volumeMounts:
            - *data
            - {name: config, mountPath: /etc/iacp, readOnly: true}
            - {name: roster, mountPath: /etc/iacp-roster, readOnly: true}
      volumes:
        - name: data
          hostPath: {path: /var/lib/iacp, type: DirectoryOrCreate}
        - name: config
          configMap: {name: iacp}
        # Optional, since the keys must be made before a roster can list them.
        - name: roster
          configMap: {name: iacp-roster, optional: true}
        - name: scratch
          emptyDir: {sizeLimit: 1Mi}
