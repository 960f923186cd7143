# An engine for daemonset.yaml to profile. What is marked "npuprof" is all that yours needs.
apiVersion: v1
kind: Pod
metadata:
  name: qwen3-8b
spec:
  containers:
    - name: vllm
      image: quay.io/ascend/vllm-ascend:v0.11.0
      args: # for the image's own entry point
        - bash
        - -c
        # npuprof: the image has a PYTHONPATH of its own, which an entry in env would replace.
        - PYTHONPATH=/opt/npuprof${PYTHONPATH:+:$PYTHONPATH} exec "$@"
        - bash
        - vllm
        - serve
        - Qwen/Qwen3-8B
      env:
        - name: POD_NAME # npuprof: this and the next name the pod in sessions
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
      ports:
        - containerPort: 8000
      resources:
        limits:
          huawei.com/Ascend910: 1
      volumeMounts:
        - name: npuprof-socket # npuprof
          mountPath: /run/npuprof
          readOnly: true
        - name: npuprof-agent # npuprof
          mountPath: /opt/npuprof
          readOnly: true
  volumes:
    # npuprof: with DirectoryOrCreate, the engine also starts on a node that has no daemon.
    - name: npuprof-socket
      hostPath:
        path: /run/npuprof
        type: DirectoryOrCreate
    - name: npuprof-agent
      hostPath:
        path: /opt/npuprof
        type: DirectoryOrCreate
