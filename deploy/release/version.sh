#!/usr/bin/env bash
# Prints this checkout's version, its commit, or the linker flags that give both to cmd/internal/version.
# Outside a git checkout it prints nothing.
set -euo pipefail
cd "$(dirname "$0")/../.."
[[ $# -eq 1 && $1 =~ ^(version|commit|ldflags)$ ]] || { echo "Usage: $0 version|commit|ldflags" >&2 && exit 2; }
[ -e .git ] || exit 0 # A repository further up is another project's.

commit=$(git rev-parse HEAD)
tags=$(git -c versionsort.suffix=- tag --points-at HEAD --sort=-version:refname)
version=$(grep -m 1 -E '^v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$' <<<"$tags") ||
	version=v0.0.0-$(TZ=UTC git log -1 --no-show-signature --format=%cd --date=format-local:%Y%m%d%H%M%S)-${commit:0:12}
changes=$(git --no-optional-locks status --porcelain --untracked-files=normal)
version+=${changes:++dirty}

package=github.com/nodesleuth/nodesleuth/cmd/internal/version
case $1 in
version) echo "$version" ;;
commit) echo "$commit" ;;
ldflags) echo "-X $package.linkedVersion=$version -X $package.linkedCommit=$commit" ;;
esac
