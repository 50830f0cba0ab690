# Whoever may make Jobs in a namespace can read its Secrets through them, so share this one with nothing else.
apiVersion: v1
kind: Namespace
metadata:
  name: simweb
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
