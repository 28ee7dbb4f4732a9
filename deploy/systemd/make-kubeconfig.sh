#!/usr/bin/env bash
# Prints a kubeconfig for the agent on one node's host. Run it where kubectl is a cluster administrator.
set -euo pipefail
if [[ $# -lt 1 || $# -gt 2 || $1 == -* ]]; then
	echo "Usage: $0 NODE [APISERVER_URL] >kubeconfig" >&2
	exit 2
fi
cluster() { kubectl config view --minify --flatten --output="jsonpath={.clusters[0].cluster.$1}"; }
node=$1 server=${2:-$(cluster server)} authority=$(cluster certificate-authority-data)
kubectl get node "$node" >/dev/null

scratch=$(mktemp -d) request=
trap 'rm -rf "$scratch"; [ -z "$request" ] || kubectl delete "$request" >/dev/null' EXIT

# openssl refuses a common name of over 64 characters, which Kubernetes accepts, unless it is told the limit.
cat >"$scratch/openssl.conf" <<END
openssl_conf = settings
[settings]
stbl_section = limits
[limits]
commonName = min:1,max:300
[req]
prompt = no
distinguished_name = subject
[subject]
O = nodesleuth:hosts
CN = nodesleuth:node:$node
END
openssl ecparam -name prime256v1 -genkey -noout -out "$scratch/key"
OPENSSL_CONF=$scratch/openssl.conf openssl req -new -key "$scratch/key" -out "$scratch/request"

# Before Kubernetes 1.19 there is only v1beta1, and 1.17 has no signers by name.
api=certificates.k8s.io/v1 signer='signerName: kubernetes.io/kube-apiserver-client'
kubectl get --raw "/apis/$api" >/dev/null 2>&1 || api+=beta1 signer=
request=$(
	kubectl create --output=name --filename=- <<END
apiVersion: $api
kind: CertificateSigningRequest
metadata: {generateName: nodesleuth-}
spec:
  request: $(openssl base64 -A <"$scratch/request")
  usages: [digital signature, client auth]
  $signer
END
)
kubectl certificate approve "$request" >/dev/null

for _ in {1..60}; do
	certificate=$(kubectl get "$request" --output='jsonpath={.status.certificate}')
	[ -z "$certificate" ] || break
	sleep 1
done
[ -n "$certificate" ] || { echo "The request was approved, but nothing signed it: this cluster issues no client certificates." >&2 && exit 1; }
echo "The certificate expires: $(openssl base64 -d -A <<<"$certificate" | openssl x509 -noout -enddate | cut -d = -f 2)" >&2

cat <<END
apiVersion: v1
kind: Config
current-context: nodesleuth
contexts:
  - name: nodesleuth
    context: {cluster: nodesleuth, user: nodesleuth}
clusters:
  - name: nodesleuth
    cluster:
      server: "$server"
      certificate-authority-data: "$authority"
users:
  - name: nodesleuth
    user:
      client-certificate-data: $certificate
      client-key-data: $(openssl base64 -A <"$scratch/key")
END
