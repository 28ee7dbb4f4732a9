#!/usr/bin/env bash
# Copies the alert rules and the reasons' names into the chart, and renders the one-file manifests from it. make generate calls it.
set -euo pipefail
cd "$(dirname "$0")/.."

# Helm packs no file from outside the chart.
{
	echo "# A copy of deploy/monitoring/alerts.yaml, by make generate. Do not edit."
	cat monitoring/alerts.yaml
} >chart/nodesleuth/files/alerts.yaml
{
	echo "# The names that config.reasons takes, by make generate. Do not edit."
	go run ../cmd/nodesleuth reasons -o json | sed -n 's/^ *"reason": "\(.*\)",$/- \1/p'
} >chart/nodesleuth/files/reasons.yaml

template() {
	helm template nodesleuth chart/nodesleuth --namespace nodesleuth --no-hooks "$@" | grep -v -e '^# Source: ' -e '^$'
}

render() { # KUBERNETES_VERSION FILE
	local objects
	objects=$(template --kube-version "$1")
	cat >"$2" <<-END
		# nodesleuth for Kubernetes $1 and later. Replace the image with one that you have built and pushed.
		# Rendered from deploy/chart/nodesleuth by make generate. deploy/manifest.sh picks the safest one for a cluster.
		apiVersion: v1
		kind: Namespace
		metadata:
		  name: nodesleuth
		  labels:
		    # The only level that allows the host's namespaces and hostPath volumes.
		    pod-security.kubernetes.io/enforce: privileged
		  annotations:
		    # On OpenShift, the default node selector would keep the agent off some nodes.
		    openshift.io/node-selector: ""
		$objects
	END
}

render 1.17 nodesleuth.yaml
render 1.22 nodesleuth-k8s-1.22.yaml
render 1.30 nodesleuth-k8s-1.30.yaml
{
	echo "# On OpenShift, apply this after one of the other manifests. Rendered from deploy/chart/nodesleuth by make generate."
	template --api-versions security.openshift.io/v1 --show-only templates/openshift.yaml
} >nodesleuth-openshift.yaml
