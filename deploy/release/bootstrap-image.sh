#!/usr/bin/env bash
# Builds the Dockerfile with no registry and no daemon, on bases made from Debian's packages and this machine's Go.
set -euo pipefail
if [[ $# -ne 3 || ! $1 =~ ^(amd64|arm64)$ || $EUID -ne 0 ]]; then
	echo "Usage, as root: $0 amd64|arm64 IMAGE ARCHIVE.tar" >&2
	exit 2
fi
# However this ends, the mounts of mmdebstrap and buildah end with it.
[ -n "${NODESLEUTH_OWN_MOUNTS:-}" ] || NODESLEUTH_OWN_MOUNTS=1 exec unshare --mount -- "$0" "$@"

arch=$1 image=$2 archive=$(realpath "$3")
cd "$(dirname "$0")/../.."
suite=$(sed -n 's/^ARG RUNTIME_IMAGE=.*:\(.*\)-slim$/\1/p' Dockerfile)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/nodesleuth/images
mkdir -p "$cache"
chmod 700 "$cache" # The bases hold apt's settings, and a proxy's may have a password.
exec {lock}>"$cache/lock"
flock "$lock"
scratch=$(mktemp -d)
trap 'rm -rf --one-file-system "$scratch"' EXIT
buildah=(buildah --root "$cache/storage" --runroot "$scratch/run")
"${buildah[@]}" rm --all >/dev/null # What an interrupted run left.

# bootstrap NAME ARCH MMDEBSTRAP_OPTION... makes a base, unless the cache has it.
bootstrap() {
	local name=$1 arch=$2 root=$scratch/root mirror container
	shift 2
	! "${buildah[@]}" inspect --type image "$name" >/dev/null 2>&1 || return 0
	echo "==> Bootstrapping $name"
	# A machine that is not Debian has no such mirror, and gets mmdebstrap's own.
	# shellcheck disable=SC2016 # The field is apt's.
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
	apt-config dump --no-empty Acquire::http Acquire::https Acquire::Retries >"$scratch/apt.conf"
	mmdebstrap --architectures="$arch" --aptopt="$scratch/apt.conf" --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
		"$@" "$suite" "$root" ${mirror:+"$mirror"}
	container=$("${buildah[@]}" from scratch)
	"${buildah[@]}" add --quiet "$container" "$root" /
	"${buildah[@]}" config --arch "$arch" --env PATH=/usr/local/go/bin:/usr/local/bin:/usr/sbin:/usr/bin "$container"
	"${buildah[@]}" commit --quiet --rm "$container" "$name"
	rm -rf --one-file-system "$root"
}

# As golang:VERSION-SUITE, with a C compiler and Go. The machine's authorities may vouch for its mirror.
build_base=localhost/build:$suite-$(go env GOVERSION | tr -c 'a-z0-9.\n' -)
bootstrap "$build_base" "$(go env GOHOSTARCH)" --variant=apt --include=ca-certificates,gcc,libc6-dev \
	--customize-hook="cp -RLT '$(go env GOROOT)' \"\$1/usr/local/go\"" \
	--customize-hook='upload /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt'

# As debian:SUITE-slim, where apt brings libsystemd and the decompressors. Unpacking runs none of the other architecture's code.
runtime_base=localhost/runtime:$suite-$arch
bootstrap "$runtime_base" "$arch" --variant=extract --include=apt,base-files,coreutils,dash

# The machine's Go fetches the modules, by its own settings, and its cache is the build's proxy.
go mod download
make image IMAGE="$image" BUILDER="${buildah[*]}" IMAGE_FLAGS="--isolation=chroot --pull=never --platform=linux/$arch \
	--build-arg=BUILDPLATFORM=linux/$(go env GOHOSTARCH) \
	--build-arg=BUILD_IMAGE=$build_base --build-arg=RUNTIME_IMAGE=$runtime_base --build-arg=GOPROXY=file:///modules \
	--volume=$(go env GOMODCACHE)/cache/download:/modules:ro --volume=$(go env GOCACHE):/root/.cache/go-build"

rm -f "$archive"
"${buildah[@]}" push --quiet "$image" "docker-archive:$archive:$image"
"${buildah[@]}" rmi "$image" >/dev/null
