#!/usr/bin/env bash
# Writes a release's files to bin/dist. One commit and one toolchain always give the same bytes.
set -euo pipefail
cd "$(dirname "$0")/../.."
export LC_ALL=C
version=$(deploy/release/version.sh version)
[ -n "$version" ] || { echo "A release takes its version and its date from git: run make dist in a clone." >&2 && exit 1; }
ldflags=$(deploy/release/version.sh ldflags)
committed=$(git log -1 --no-show-signature --format=%ct)
url=${1:-https://github.com/nodesleuth/nodesleuth/releases/download/$version}

rm -rf bin/dist
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
out=$stage/dist
mkdir "$out"

export GOAMD64=v1 GOARM64=v8.0
reproducibly=(-trimpath -buildvcs=false)

pack() { # DIRECTORY ARCHIVE
	(cd "$1" && tar --create --format=gnu --sort=name --mtime="@$committed" --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX -- *) |
		gzip --no-name >"$out/$2"
}

# The plugin, for each platform that krew's manifest names.
manifest=$(sed 1d deploy/krew/sleuth.yaml)
manifest=${manifest//@VERSION@/"$version"}
manifest=${manifest//@URL@/"${url%/}"}
while [[ $manifest =~ @SHA256-([a-z]+)-([a-z0-9]+)@ ]]; do
	os=${BASH_REMATCH[1]} arch=${BASH_REMATCH[2]}
	dir=$stage/plugin-$os-$arch archive=kubectl-sleuth-$version-$os-$arch.tar.gz
	echo "==> Building kubectl-sleuth $version for $os/$arch"
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build "${reproducibly[@]}" -ldflags="-s -w $ldflags" -o "$dir/" ./cmd/kubectl-sleuth
	cp LICENSE "$dir"
	pack "$dir" "$archive"
	sum=$(sha256sum <"$out/$archive")
	manifest=${manifest//@SHA256-$os-$arch@/${sum%% *}}
done
echo "$manifest" >"$out/sleuth.yaml"

# The agent, with all that goes with it. It needs cgo for the journal.
for target in amd64:x86_64 arm64:aarch64; do
	arch=${target%:*}
	name=nodesleuth-$version-linux-$arch
	dir=$stage/agent-$arch/$name
	echo "==> Building nodesleuth $version for linux/$arch"
	CGO_ENABLED=1 CC=${target#*:}-linux-gnu-gcc GOOS=linux GOARCH=$arch go build "${reproducibly[@]}" -ldflags="-s -w $ldflags" -o "$dir/bin/" ./cmd/nodesleuth
	cp "$stage/plugin-linux-$arch/kubectl-sleuth" "$dir/bin"
	ln -s kubectl-sleuth "$dir/bin/kubectl_complete-sleuth"
	git ls-files -z LICENSE README.md docs 'deploy/nodesleuth*.yaml' deploy/{manifest.sh,chart,monitoring,systemd} ':!*.go' |
		xargs -0 cp --parents --target-directory="$dir"
	pack "$stage/agent-$arch" "$name.tar.gz"
done

# The chart is packed again, as helm's own archive records when its files were written.
helm package deploy/chart/nodesleuth --version "${version#v}" --app-version "$version" --destination "$stage" >/dev/null
chart=nodesleuth-${version#v}.tgz
mkdir "$stage/chart"
tar --extract --file "$stage/$chart" --directory "$stage/chart"
pack "$stage/chart" "$chart"

sums=$(cd "$out" && sha256sum -- *)
echo "$sums" | tee "$out/SHA256SUMS"
mkdir -p bin
mv "$out" bin/dist
