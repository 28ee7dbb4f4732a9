#!/bin/sh
# Builds the agent as it ships. Its code is over half of its memory, so only what runs for each log line is inlined.
set -eu
[ $# -ge 2 ] || { echo "Usage: $0 OUTPUT LINKER-FLAGS [other flags of go build]" >&2 && exit 2; }
case $1 in
/*) output=$1 ;;
*) output=$PWD/$1 ;;
esac
ldflags=$2
shift 2
cd "$(dirname "$0")/../.."

# For each package, the last -gcflags that matches it counts.
set -- "$@" -gcflags=all=-l
for hot in runtime/... internal/... sync/... bufio bytes encoding/binary regexp/... strconv strings time unicode/... \
	github.com/coreos/go-systemd/... ./probes/journal ./probes/kubeletlog ./probes/savedlog; do
	set -- "$@" "-gcflags=$hot="
done
exec go build "$@" -ldflags="-funcalign=16 $ldflags" -o "$output" ./cmd/nodesleuth
