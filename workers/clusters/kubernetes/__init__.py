"""Kubernetes as a host. Each pod is a cluster of one machine: see docs/design/kubernetes.md."""
