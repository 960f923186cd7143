# npuprofd on every Ascend node. Set the image, then:
#
#   kubectl apply -f daemonset.yaml
#   kubectl -n npuprof create secret generic npuprof --from-literal=token="$(openssl rand -hex 32)"
apiVersion: v1
kind: Namespace
metadata:
  name: npuprof
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# One name with every daemon's address: npuprofd.npuprof.svc
apiVersion: v1
kind: Service
metadata:
  name: npuprofd
  namespace: npuprof
  labels:
    app.kubernetes.io/name: npuprofd
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: npuprofd
  ports:
    - name: http
      port: 9910
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: npuprofd
  namespace: npuprof
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: npuprofd
  template:
    metadata:
      labels:
        app.kubernetes.io/name: npuprofd
    spec:
      nodeSelector:
        workerselector: dls-worker-node # the label that the vendor's npu-exporter goes by
      # The daemon holds /dev/davinci_manager open, which blocks an upgrade of the driver, and a
      # drain leaves it running. For the upgrade: kubectl label node NODE npuprof=off
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: npuprof
                    operator: NotIn
                    values: ["off"]
      tolerations:
        - operator: Exists
          effect: NoSchedule
      automountServiceAccountToken: false
      hostPID: true # else the engines' processes have no ids here
      hostNetwork: true # sessions carry the node's name, and the port is the node's
      terminationGracePeriodSeconds: 60 # to close an open session
      initContainers:
        # Puts the agent where engines mount it. It has no device, so it claims none. A running
        # engine has the old files mapped, so they are replaced and never written to.
        - name: install-agent
          image: npuprof:0.3.0
          command:
            - sh
            - -ec
            - |
              cd /usr/lib/npuprof
              mkdir -p /opt/npuprof/mindie
              rm -rf /opt/npuprof/npuprof-*.dist-info
              cp -R --remove-destination python/. mindie /opt/npuprof/
              chmod -R a+rX /opt/npuprof
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: agent
              mountPath: /opt/npuprof
      containers:
        - name: npuprofd
          image: npuprof:0.3.0
          args: [--listen, "0.0.0.0:9910", --token-file, /run/secrets/npuprof/token]
          env:
            - name: NPUPROF_TOKEN # for the command, under kubectl exec
              valueFrom:
                secretKeyRef:
                  name: npuprof
                  key: token
          ports:
            - name: http
              containerPort: 9910
          # The driver lets a container read the NPUs without claiming them only if it is root with
          # every capability, in the host's user namespace, and /sys/fs/cgroup/memory is not
          # read-only. With less, the daemon leaves the driver alone. Never ask for an NPU as a
          # resource here, and never set NPUPROF_CLAIM_DEVICES.
          securityContext:
            privileged: true
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
            limits:
              memory: 2Gi
          readinessProbe:
            httpGet:
              path: /healthz
              port: http
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 10
          volumeMounts:
            - name: socket
              mountPath: /run/npuprof
            - name: sessions
              mountPath: /var/lib/npuprof
            - name: token
              mountPath: /run/secrets/npuprof
              readOnly: true
            - name: config
              mountPath: /etc/npuprof
              readOnly: true
            - name: driver
              mountPath: /usr/local/Ascend/driver
              readOnly: true
            - name: dcmi
              mountPath: /usr/local/dcmi
              readOnly: true
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: socket
          hostPath:
            path: /run/npuprof
            type: DirectoryOrCreate
        - name: agent
          hostPath:
            path: /opt/npuprof
            type: DirectoryOrCreate
        - name: sessions
          hostPath:
            path: /var/lib/npuprof
            type: DirectoryOrCreate
        - name: token
          secret:
            secretName: npuprof
        - name: config # with no npuprofd.conf in it, the defaults hold
          configMap:
            name: npuprof
            optional: true
        - name: driver
          hostPath:
            path: /usr/local/Ascend/driver
            type: Directory
        - name: dcmi
          hostPath:
            path: /usr/local/dcmi
            type: Directory
        - name: tmp
          emptyDir: {}
