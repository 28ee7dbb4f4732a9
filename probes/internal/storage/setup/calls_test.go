package setup

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestACallIsDatedByTheKubeletsRecord(t *testing.T) {
	admitted := time.Unix(1000, 0)
	for dir, test := range map[string]struct {
		volume  string
		written time.Duration
	}{
		"plugins/kubernetes.io/csi/disk.csi/hash":         {"pv", time.Second},
		"plugins/kubernetes.io/csi/pv/pv":                 {"pv", time.Second},
		"plugins/kubernetes.io/csi/volumeDevices/pv/data": {"pv", time.Second},
		"pods/uid/volumes/kubernetes.io~csi/inline":       {"inline", time.Second},
		"pods/uid/volumes/kubernetes.io~csi/pv":           {written: -time.Second},
		"pods/other/volumes/kubernetes.io~csi/pv":         {written: time.Second},
	} {
		root, started := t.TempDir(), admitted.Add(test.written)
		// This driver has published its volume as a link.
		linked := filepath.Join(root, "k/pods/uid/volumes/kubernetes.io~csi/linked")
		if err := errors.Join(os.MkdirAll(linked, 0o700), os.WriteFile(linked+"/vol_data.json", nil, 0o600), os.Symlink(root, linked+"/mount")); err != nil {
			t.Fatal(err)
		}
		record := filepath.Join(root, "k", dir, "vol_data.json")
		if err := errors.Join(os.MkdirAll(filepath.Dir(record), 0o700), os.WriteFile(record, nil, 0o600), os.Chtimes(record, started, started)); err != nil {
			t.Fatal(err)
		}
		pod := facts.Pod{PodRef: facts.PodRef{UID: "uid"}, DirUID: "uid", State: facts.PodCreating, Admitted: admitted, Volumes: []facts.Volume{{Name: "inline", Driver: "secrets.csi"}, {Name: "linked", Driver: "links.csi"}}}
		got := csiCalls(&facts.Snapshot{
			Mounts: facts.Mounts{Root: root, Dir: "/k"}, Pods: facts.Pods{Items: []facts.Pod{pod}},
			Storage: facts.Storage{Volumes: []facts.BoundVolume{{PodUID: "uid", Name: "pv", Driver: "disk.csi", StagingName: "hash"}}},
		})
		var want []facts.CSICall
		if test.volume != "" {
			want = append(want, facts.CSICall{PodUID: "uid", Volume: test.volume, Started: started})
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %+v", dir, got)
		}
	}
}
