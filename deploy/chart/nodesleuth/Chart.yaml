apiVersion: v2
name: nodesleuth
description: Says why pods on a Kubernetes node are stuck, as Node conditions and Events
type: application
version: 0.1.0
appVersion: dev
# The suffix admits versions such as v1.30.4-eks-a737599.
kubeVersion: ">=1.17.0-0"
