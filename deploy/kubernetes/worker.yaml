# A worker inside the cluster. Put in your server's address and the two images, and make its Secret:
#
#     kubectl -n simweb create secret generic simweb-worker --from-file=token=cloud.token
apiVersion: v1
kind: ConfigMap
metadata: {name: simweb-worker, namespace: simweb}
data:
  cluster.yaml: |
    name: cloud
    scheduler: kubernetes
    kubernetes: {namespace: simweb, image: "registry.example.org/lab/base:1"}
    limits: {cpus: 32, memory: 120GB, jobs: 100}
---
# A StatefulSet never runs two workers at once, and gives each the folder by which it finds the last one's Jobs.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: simweb-worker, namespace: simweb}
spec:
  replicas: 1
  serviceName: simweb-worker
  selector:
    matchLabels: {app.kubernetes.io/name: simweb-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: simweb-worker}
    spec:
      serviceAccountName: simweb-worker
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          # Built from simweb's Containerfile, or any image with simweb and its `kubernetes` extra.
          image: registry.example.org/lab/simweb:1
          command: [simweb, worker, --cluster, /etc/simweb/cluster.yaml, --data, /data/worker]
          env:
            - {name: SIMWEB_URL, value: "https://simweb.example.org"}
            - name: SIMWEB_TOKEN
              valueFrom:
                secretKeyRef: {name: simweb-worker, key: token}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: settings, mountPath: /etc/simweb, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: simweb-worker}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
