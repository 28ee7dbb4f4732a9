#!/usr/bin/env bash
# Installs the named build tools, if the machine lacks them. The Makefile calls it.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=${NODESLEUTH_TOOLS:?run this through make}

apt_install() {
	if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
		echo "Install these Debian packages, or your distribution's equivalents: $*" >&2
		exit 1
	fi
	echo "==> Installing Debian packages: $*"
	apt-get -q update
	DEBIAN_FRONTEND=noninteractive apt-get -q install --yes --no-install-recommends "$@"
}

has_header() { echo "#include <$1>" | "${CC:-gcc}" -E - >/dev/null 2>&1; }

install_go() {
	local version arch url
	version=$(awk '$1 == "go" {print $2}' go.mod)
	case $(uname -m) in x86_64) arch=amd64 ;; aarch64) arch=arm64 ;; *) arch=$(uname -m) ;; esac
	url=${NODESLEUTH_GO_MIRROR:-https://dl.google.com/go}/go$version.linux-$arch.tar.gz
	command -v curl >/dev/null || apt_install curl ca-certificates

	echo "==> Installing Go $version into $tools/go"
	mkdir -p "$tools"
	scratch=$(mktemp -d "$tools/partial-XXXXXX")
	trap 'rm -rf "$scratch"' EXIT
	curl --fail --location --progress-bar --output "$scratch/go.tar.gz" "$url"
	echo "$(curl --fail --location --silent --show-error "$url.sha256") $scratch/go.tar.gz" | sha256sum --check --quiet
	tar -C "$scratch" -xzf "$scratch/go.tar.gz"
	rm -rf "$tools/go"
	mv "$scratch/go" "$tools/go"
}

# install_go_tool NAME-VERSION CONDA_PACKAGE GO_PACKAGE
install_go_tool() {
	local name=${1%-*} version=${1##*-} prefix=$tools/$1
	[ ! -x "$prefix/bin/$name" ] || return 0
	echo "==> Installing $name $version into $prefix"
	if command -v micromamba >/dev/null; then # Much quicker than compiling it.
		MAMBA_REGISTER_ENVS=false micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$prefix" "$2=$version"
	else
		GOBIN=$prefix/bin go install "$3@v$version"
	fi
}

for tool; do
	case $tool in
	go) go list -m >/dev/null 2>&1 || install_go ;; # That fails for a Go that is too old, too.
	cgo) has_header systemd/sd-journal.h || apt_install gcc libc6-dev libsystemd-dev ;;
	clang)
		{ command -v "$BPF2GO_CC" && command -v "$BPF2GO_STRIP" && [ -e /usr/include/bpf/bpf_helpers.h ]; } >/dev/null ||
			apt_install "$BPF2GO_CC" "${BPF2GO_STRIP/-strip/}" libbpf-dev
		;;
	cross)
		command -v x86_64-linux-gnu-gcc >/dev/null || apt_install gcc-x86-64-linux-gnu libc6-dev-amd64-cross
		command -v aarch64-linux-gnu-gcc >/dev/null || apt_install gcc-aarch64-linux-gnu libc6-dev-arm64-cross
		;;
	qemu) command -v qemu-aarch64 >/dev/null || apt_install qemu-user ;;
	buildah)
		{ command -v buildah && command -v mmdebstrap && [ -e /usr/share/keyrings/debian-archive-keyring.gpg ]; } >/dev/null ||
			apt_install buildah mmdebstrap debian-archive-keyring
		;;
	golangci-lint-*) install_go_tool "$tool" golangci-lint github.com/golangci/golangci-lint/v2/cmd/golangci-lint ;;
	helm-*) install_go_tool "$tool" kubernetes-helm helm.sh/helm/v4/cmd/helm ;;
	actionlint-*) install_go_tool "$tool" actionlint github.com/rhysd/actionlint/cmd/actionlint ;;
	*) echo "unknown tool: $tool" >&2 && exit 2 ;;
	esac
done
