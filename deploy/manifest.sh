#!/bin/sh
# Prints the safest manifest that kubectl's cluster allows, with IMAGE as the agent's. It changes nothing.
#
#   deploy/manifest.sh IMAGE [KUBECTL_FLAG...] | kubectl apply -f -
set -eu

fail() {
	echo "$0: $1" >&2
	exit 2
}

case ${1-} in
'' | -* | *[!A-Za-z0-9._:/@-]*) fail "give the agent's image, such as registry.example.com/nodesleuth:v1, and then any flags for kubectl" ;;
esac
image=$1
shift

# Raw, since kubectl version prints the client's too, and api-versions fails while any one API is down.
version=$(kubectl "$@" get --raw /version) || fail "cannot ask the cluster for its version"
groups=$(kubectl "$@" get --raw /apis) || fail "cannot ask the cluster for its APIs"
minor=$(printf '%s\n' "$version" | sed -n 's/.*"gitVersion": *"v1\.\([0-9][0-9]*\).*/\1/p')
[ -n "$minor" ] || fail "the cluster's answer has no version of Kubernetes"

manifests=$(dirname "$0")/nodesleuth
if [ "$minor" -ge 30 ]; then
	set -- "$manifests-k8s-1.30.yaml"
elif [ "$minor" -ge 22 ]; then
	set -- "$manifests-k8s-1.22.yaml"
elif [ "$minor" -ge 17 ]; then
	set -- "$manifests.yaml"
else
	fail "nodesleuth needs Kubernetes 1.17 or later, and the cluster has 1.$minor"
fi
[ "$minor" -ge 30 ] || echo "$0: on Kubernetes 1.$minor, nothing confines an agent to its own Node. Install again when the cluster has 1.30." >&2
case $groups in
*'"security.openshift.io"'*) set -- "$@" "$manifests-openshift.yaml" ;;
esac
sed "s|registry.invalid/nodesleuth:dev|$image|" "$@"
