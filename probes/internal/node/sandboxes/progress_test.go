package sandboxes

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

func TestANewContainerIsProgressAndACollectedLogIsNot(t *testing.T) {
	env, asked := new(probe.Env), time.Unix(1e9, 0)
	env.HostRoot = t.TempDir()
	p, logs := NewProgressProbe(env), filepath.Join(env.HostRoot, "var/log/pods/shop_db_uid")
	snapshot := &facts.Snapshot{Pods: facts.Pods{Items: []facts.Pod{{
		PodRef: facts.PodRef{Namespace: "shop", Name: "db"}, DirUID: "uid", State: facts.PodLeaving, DeleteBy: asked, Deletion: facts.Deletion{Asked: asked},
	}}}}
	snapshot.Mounts.Root = env.HostRoot
	changedAfter := func(seconds time.Duration, err error) time.Time {
		if err != nil {
			t.Fatal(err)
		}
		p.Observe(snapshot, asked.Add(seconds*time.Second))
		return snapshot.Sandboxes["uid"].Changed
	}

	changedAfter(10, os.MkdirAll(logs, 0o755))
	created := changedAfter(12, os.Mkdir(logs+"/app", 0o755))
	if collected := changedAfter(14, os.RemoveAll(logs)); !created.Equal(asked.Add(12*time.Second)) || !collected.Equal(created) {
		t.Errorf("it changed at %v, and then at %v", created, collected)
	}
}
