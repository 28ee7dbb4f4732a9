// Package version says what the running program was built from. What the build did not record, it calls unknown.
package version

import (
	"cmp"
	_ "embed"
	"regexp"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"time"
)

// The linker sets these to what deploy/release/version.sh prints. Go's own stamp
// is missing in a container's build and in a git worktree.
var linkedVersion, linkedCommit string

// archiveStamp is filled in by git archive, with the commit, its time and its description.
//
//go:embed archive.txt
var archiveStamp string

const unknown = "unknown"

// Tree says whether the source was the commit's, unchanged.
type Tree string

const (
	clean Tree = "clean"
	dirty Tree = "dirty"
)

// Info describes a build. No field is empty.
type Info struct {
	// Version is a tag or a Go pseudo-version, with "+dirty" after it for a changed tree.
	Version   string `json:"version"`
	Commit    string `json:"commit"`
	Tree      Tree   `json:"tree"`
	GoVersion string `json:"goVersion"`
	Platform  string `json:"platform"`
	// Cgo is what the agent needs to read the journal.
	Cgo bool `json:"cgo"`
}

// Get describes the running program.
func Get() Info {
	build, ok := debug.ReadBuildInfo()
	if !ok {
		build = new(debug.BuildInfo)
	}
	return describe(fromLinker(linkedVersion, linkedCommit), fromArchive(archiveStamp), build)
}

// source is what one witness knows. It is zero if that is nothing.
type source struct {
	version, commit string
	tree            Tree
}

// describe asks Go last: it stamps an archive with the commit of any repository that it was unpacked in.
func describe(linked, archived source, build *debug.BuildInfo) Info {
	s := cmp.Or(linked, archived, fromGo(build))
	return Info{
		Version: cmp.Or(s.version, unknown), Commit: cmp.Or(s.commit, unknown), Tree: cmp.Or(s.tree, unknown),
		GoVersion: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH, Cgo: setting(build, "CGO_ENABLED") == "1",
	}
}

func fromLinker(version, commit string) source {
	s := source{version: version, commit: commit}
	if strings.HasSuffix(version, "+dirty") {
		s.tree = dirty
	} else if version != "" && commit != "" {
		s.tree = clean
	}
	return s
}

var (
	filledIn      = regexp.MustCompile(`^([0-9a-f]{40,}) (\d+) (\S*)`)
	releaseTag    = regexp.MustCompile(`^v\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?$`)
	afterATag     = regexp.MustCompile(`-\d+-g[0-9a-f]+$`)
	pseudoVersion = regexp.MustCompile(`[-.]\d{14}-([0-9a-f]{12})$`)
)

// fromArchive leaves the tree unknown, as nothing records what was edited after unpacking.
func fromArchive(stamp string) source {
	match := filledIn.FindStringSubmatch(stamp)
	if match == nil {
		return source{}
	}
	commit, description := match[1], match[3]
	if releaseTag.MatchString(description) && !afterATag.MatchString(description) {
		return source{version: description, commit: commit}
	}
	seconds, err := strconv.ParseInt(match[2], 10, 64)
	if err != nil {
		return source{commit: commit}
	}
	return source{version: "v0.0.0-" + time.Unix(seconds, 0).UTC().Format("20060102150405") + "-" + commit[:12], commit: commit}
}

func fromGo(build *debug.BuildInfo) source {
	s := source{commit: setting(build, "vcs.revision")}
	if build.Main.Version != "(devel)" {
		s.version = build.Main.Version
	}
	switch modified := setting(build, "vcs.modified"); {
	case modified == "true":
		s.tree = dirty
	case modified == "false", build.Main.Sum != "": // Only a module that go install downloaded has a checksum.
		s.tree = clean
	}
	if match := pseudoVersion.FindStringSubmatch(s.version); s.commit == "" && match != nil {
		s.commit = match[1]
	}
	return s
}

func setting(build *debug.BuildInfo, key string) string {
	for _, s := range build.Settings {
		if s.Key == key {
			return s.Value
		}
	}
	return ""
}
