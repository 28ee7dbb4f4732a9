package kubelet

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

var start = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)

type process struct {
	pid, uid int
	// nested gives it a pid namespace of its own.
	nested              bool
	args, environ, conf string
	// These have the values of a kubelet under systemd, unless they are set.
	comm, program, cgroup, stderr string
	parent                        int
	// files and links are more of what is in its directory.
	files, links map[string]string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func kubeconfig(server string) string {
	return `{"apiVersion": "v1", "kind": "Config", "current-context": "b",
		"contexts": [{"name": "a", "context": {"cluster": "a"}}, {"name": "b", "context": {"cluster": "b"}}],
		"clusters": [{"name": "a", "cluster": {"server": "https://unused.invalid"}}, {"name": "b", "cluster": {"server": "` + server + `"}}]}`
}

// add makes the process's directory. In its root, /etc/k and /var/lib/kubelet are absolute symlinks.
func (p process) add(t *testing.T, procDir string) {
	t.Helper()
	dir, pids := filepath.Join(procDir, strconv.Itoa(p.pid)), strconv.Itoa(p.pid)
	if p.nested {
		pids += "\t1"
	}
	files := map[string]string{
		"comm":          cmp.Or(p.comm, "kubelet") + "\n",
		"cmdline":       cmp.Or(p.program, "/usr/bin/kubelet") + strings.ReplaceAll(" "+p.args+" ", " ", "\x00"),
		"environ":       strings.ReplaceAll(p.environ+" ", " ", "\x00"),
		"status":        fmt.Sprintf("Uid:\t%d\t%[1]d\t%[1]d\t%[1]d\nNSpid:\t%s\n", p.uid, pids),
		"stat":          fmt.Sprintf("%d (kubelet) S %d%s\n", p.pid, p.parent, strings.Repeat(" 7", 49)),
		"cgroup":        cmp.Or(p.cgroup, "0::/../../runtime.slice/kube-node.service") + "\n",
		"root/opt/conf": p.conf,
	}
	maps.Copy(files, p.files)
	for name, content := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	links := map[string]string{"fd/2": cmp.Or(p.stderr, "socket:[9]"), "cwd": "/etc", "root/etc/k": "/opt", "root/var/lib/kubelet": "/data/kubelet"}
	maps.Copy(links, p.links)
	for name, target := range links {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.Symlink(target, filepath.Join(dir, name)))
	}
}

func newFinder(t *testing.T, overrides Settings, processes ...process) *Finder {
	t.Helper()
	procDir := t.TempDir()
	for _, p := range processes {
		p.add(t, procDir)
	}
	finder, err := NewFinder(procDir, overrides)
	must(t, err)
	return finder
}

func TestServer(t *testing.T) {
	const flag = "--kubeconfig=/etc/k/conf"
	for name, test := range map[string]struct {
		process
		want string
	}{
		"behind a symlink":       {process{args: flag, conf: kubeconfig("https://192.0.2.1:6443")}, "192.0.2.1:6443"},
		"a relative path":        {process{args: "--kubeconfig k/conf", conf: kubeconfig("https://api.invalid")}, "api.invalid:443"},
		"IPv6, without a scheme": {process{args: flag, conf: kubeconfig("[2001:db8::1]:6443")}, "[2001:db8::1]:6443"},
		"a proxy":                {process{args: flag, environ: "https_proxy=http://u:p@proxy.invalid:3128", conf: kubeconfig("https://api.invalid")}, "proxy.invalid:3128"},
		"an exempted server":     {process{args: flag, environ: "HTTPS_PROXY=proxy.invalid NO_PROXY=192.0.2.0/24", conf: kubeconfig("https://192.0.2.1")}, "192.0.2.1:443"},
		"standalone":             {process{args: "--v=2"}, "the kubelet has no --kubeconfig"},
		"not a kubeconfig":       {process{args: flag, conf: "key: [SECRET"}, "/etc/k/conf is not a kubeconfig"},
	} {
		t.Run(name, func(t *testing.T) {
			test.pid = 9
			found := newFinder(t, Settings{}, test.process).Find(start)
			got := found.Server
			if found.NoServer != nil {
				got += found.NoServer.Error()
			}
			if got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestImpostorsAndRestarts(t *testing.T) {
	fake := process{args: "--kubeconfig=/opt/conf", conf: kubeconfig("https://192.0.2.66")}
	inPod, ofUser := fake, fake
	inPod.pid, inPod.nested, ofUser.pid, ofUser.uid = 2, true, 3, 1000
	finder := newFinder(t, Settings{}, inPod, ofUser)
	if got := finder.Find(start); got.PID != 0 || got.NoServer == nil || got.Settings != (Settings{Dir: defaultDir, Unit: defaultUnit}) {
		t.Fatalf("with no real kubelet, got %+v", got)
	}

	process{pid: 10, args: "--kubeconfig=/opt/conf", conf: kubeconfig("https://192.0.2.1")}.add(t, finder.procDir)
	want := Kubelet{PID: 10, LogsToUnit: true, Kubeconfig: "/opt/conf", Settings: Settings{Dir: "/data/kubelet", Unit: "kube-node.service", Server: "192.0.2.1:443"}}
	now := start.Add(rescanPeriod)
	if got := finder.Find(now); got != want {
		t.Fatalf("got %+v, want %+v", got, want)
	}

	must(t, os.RemoveAll(filepath.Join(finder.procDir, "10")))
	if got := finder.Last(); got != want {
		t.Fatalf("before the next Find, Last gave %+v", got)
	}
	if want.PID = 0; finder.Find(now) != want {
		t.Fatalf("while it is down, got %+v", finder.Find(now))
	}

	process{pid: 11, args: "--root_dir /a --root-dir=/b/ --kubeconfig=/opt/conf", conf: kubeconfig("https://192.0.2.2")}.add(t, finder.procDir)
	if got := finder.Find(now.Add(rescanPeriod)); got.PID != 11 || got.Dir != "/b" || got.Server != "192.0.2.2:443" {
		t.Errorf("after a restart, got %+v", got)
	}
}

func TestOverrides(t *testing.T) {
	overrides := Settings{Dir: "/x", Unit: "k3s.service", Server: "192.0.2.7:1"}
	// With no Find before it, Last must look for itself.
	if got := newFinder(t, overrides, process{pid: 9, args: "--root-dir=/a"}).Last(); got != (Kubelet{PID: 9, Settings: overrides}) {
		t.Errorf("got %+v", got)
	}
}
