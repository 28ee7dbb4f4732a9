#!/usr/bin/env bash
# Builds an archive for each platform in sleuth.yaml, and writes the finished manifest beside them.
set -euo pipefail
if [[ $# -ne 3 || ! $1 =~ ^v[0-9]+\.[0-9]+\.[0-9]+ || -z $2 ]]; then
	echo "Usage: make krew VERSION=v1.2.3 URL=https://where/the/archives/will/be" >&2
	exit 2
fi
version=$1 url=$2
mkdir -p "$3"
out=$(cd "$3" && pwd)
cd "$(dirname "$0")/../.."
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

manifest=$(sed 1d deploy/krew/sleuth.yaml)
manifest=${manifest//@VERSION@/"$version"}
manifest=${manifest//@URL@/"${url%/}"}
while [[ $manifest =~ @SHA256-([a-z]+)-([a-z0-9]+)@ ]]; do
	os=${BASH_REMATCH[1]} arch=${BASH_REMATCH[2]}
	dir=$stage/$os-$arch archive=$out/kubectl-sleuth-$os-$arch.tar.gz
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -trimpath -ldflags='-s -w' -o "$dir/" ./cmd/kubectl-sleuth
	cp LICENSE "$dir"
	(cd "$dir" && tar --create --gzip --file "$archive" -- *)
	manifest=${manifest//@SHA256-$os-$arch@/$(sha256sum "$archive" | cut -d ' ' -f 1)}
done
echo "$manifest" >"$out/sleuth.yaml"
