# The least that a worker needs. Units' pods run with no token at all.
apiVersion: v1
kind: ServiceAccount
metadata: {name: simweb-worker, namespace: simweb}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: simweb-worker, namespace: simweb}
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, list, watch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # To copy files and start units. A WebSocket is a GET, which newer API servers count as a create too.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # Only an event tells why a Job can make no pod, as when a quota is full.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: simweb-worker, namespace: simweb}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: simweb-worker}
subjects:
  - {kind: ServiceAccount, name: simweb-worker, namespace: simweb}
