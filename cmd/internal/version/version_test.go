package version

import (
	"runtime/debug"
	"testing"
)

func TestEachWayOfBuilding(t *testing.T) {
	const (
		commit = "0123456789abcdef0123456789abcdef01234567"
		other  = "fedcba9876543210fedcba9876543210fedcba98"
		pseudo = "v0.0.0-20231114221320-0123456789ab"
	)
	stamped := func(version, revision, modified string) debug.BuildInfo {
		return debug.BuildInfo{
			Main:     debug.Module{Version: version},
			Settings: []debug.BuildSetting{{Key: "vcs.revision", Value: revision}, {Key: "vcs.modified", Value: modified}},
		}
	}
	installed := func(version string) debug.BuildInfo {
		return debug.BuildInfo{Main: debug.Module{Version: version, Sum: "h1:x"}}
	}
	archived := func(description string) string { return commit + " 1700000000 " + description + "\n" }

	for name, test := range map[string]struct {
		linked  source
		archive string
		build   debug.BuildInfo
		want    source
	}{
		"nothing recorded":       {archive: "$Format:%H %ct$", build: debug.BuildInfo{Main: debug.Module{Version: "(devel)"}}, want: source{unknown, unknown, unknown}},
		"go build at a tag":      {build: stamped("v1.2.3", commit, "false"), want: source{"v1.2.3", commit, clean}},
		"go build, changed":      {build: stamped("v1.2.3+dirty", commit, "true"), want: source{"v1.2.3+dirty", commit, dirty}},
		"go install of a tag":    {build: installed("v1.2.3"), want: source{"v1.2.3", unknown, clean}},
		"go install of a commit": {build: installed(pseudo), want: source{pseudo, commit[:12], clean}},

		"make in a nested worktree": {linked: fromLinker("v1.2.3", commit), build: stamped("v9.0.0", other, "true"), want: source{"v1.2.3", commit, clean}},
		"make, changed":             {linked: fromLinker(pseudo+"+dirty", commit), want: source{pseudo + "+dirty", commit, dirty}},
		"a version with no commit":  {linked: fromLinker("v1.2.3", ""), want: source{"v1.2.3", unknown, unknown}},

		"archive of a tag":              {archive: archived("v1.2.3-rc.1"), want: source{"v1.2.3-rc.1", commit, unknown}},
		"archive after a tag":           {archive: archived("v1.2.3-4-g0123456"), want: source{pseudo, commit, unknown}},
		"archive before any tag":        {archive: archived(""), want: source{pseudo, commit, unknown}},
		"archive by an old git":         {archive: archived("%(describe:tags,match=v[0-9]*)"), want: source{pseudo, commit, unknown}},
		"archive in another repository": {archive: archived("v1.2.3"), build: stamped("v9.0.0", other, "false"), want: source{"v1.2.3", commit, unknown}},
	} {
		info := describe(test.linked, fromArchive(test.archive), &test.build)
		if got := (source{info.Version, info.Commit, info.Tree}); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}
