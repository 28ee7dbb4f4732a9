package setup

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
)

func TestParseMount(t *testing.T) {
	for args, want := range map[string]facts.SetupCommand{
		"-t nfs -o vers=3 filer:/a /k/pods/u1/volumes/kubernetes.io~nfs/pv":             {PodDirUID: "u1", Volume: "pv", Source: facts.ShareOf("nfs", "filer:/a")},
		"-t nfs4 [2001:db8::5]:/a /k/pods/u1/volumes/kubernetes.io~csi/pv/mount":        {PodDirUID: "u1", Volume: "pv", Source: facts.VolumeSource{Protocol: facts.NFS, Server: "2001:db8::5", Share: "[2001:db8::5]:/a"}},
		"-t cifs -o password=x //filer/a /k/plugins/kubernetes.io/csi/d/0a/globalmount": {Volume: "0a", Source: facts.VolumeSource{Protocol: facts.SMB, Server: "filer", Share: "//filer/a"}},
		"-t ceph me@f1.fs=/a /k/plugins/kubernetes.io/csi/pv/pv/globalmount -o _netdev": {Volume: "pv", Source: facts.VolumeSource{Protocol: facts.CephFS, Server: "f1.fs", Share: "me@f1.fs=/a"}},
		"-t nfs filer:/a /mnt/backup":                                    {},
		"-t ext4 /dev/sdb /k/plugins/kubernetes.io/csi/d/0a/globalmount": {},
	} {
		if got, ok := parseMount(strings.Fields(args)); ok != (want.Volume != "") || (ok && !cmp.Equal(got, want)) {
			t.Errorf("%s: got %+v, %t", args, got, ok)
		}
	}
}

func TestParseLogin(t *testing.T) {
	for args, want := range map[string]string{
		"-m discoverydb -t sendtargets -p 10.0.0.5 3261 -I default --discover": "[10.0.0.5:3261] ",
		"-m discovery -t st -p filer":                                          "[filer:3260] ",
		"-m node -p [2001:db8::5]:3260,1 -T iqn.a --login":                     "[[2001:db8::5]:3260] iqn.a",
		"-m node -T iqn.a -l":                                                  "[] iqn.a",
		"-m node -p 10.0.0.5 -T iqn.a --logout":                                "",
	} {
		var got string
		if command, ok := parseLogin(strings.Fields(args)); ok {
			got = fmt.Sprint(command.Source.Portals, " ", command.Source.Target)
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", args, got, want)
		}
	}
}

func TestNoOptionIsKeptWhereverItStands(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		groups := [][]string{{"-t", "cifs"}, {"-o", "hunter2"}, {"-v"}, {"-o", "pass=hunter2,ro"}, {"//filer/a", "/k/plugins/x/0a/globalmount"}}
		random.Shuffle(len(groups), func(i, j int) { groups[i], groups[j] = groups[j], groups[i] })
		args := slices.Concat(groups...)
		if got, ok := parseMount(args); !ok || got.Source.Share != "//filer/a" {
			t.Fatalf("%q gave %+v", args, got)
		}
		cut := args[:random.IntN(len(args))]
		mount, _ := parseMount(cut)
		login, _ := parseLogin(append(cut, "-p"))
		if kept := fmt.Sprint(mount, login); strings.Contains(kept, "hunter2") {
			t.Fatalf("%q gave %s", cut, kept)
		}
	}
}

func TestATenantsProcessIsNoCommand(t *testing.T) {
	const hostsUsers, ownUsers = "         0          0 4294967295\n", "         0     100000      65536\n"
	for _, c := range []struct {
		capabilities, users string
		want                bool
	}{{"000001ffffffffff", hostsUsers, true}, {"00000000a80425fb", hostsUsers, false}, {"000001ffffffffff", ownUsers, false}} {
		dir := t.TempDir()
		for name, content := range map[string]string{"status": "Name:\tmount\nCapEff:\t" + c.capabilities + "\n", "uid_map": c.users} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if got := isPrivileged(procdir.Dir(dir)); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
