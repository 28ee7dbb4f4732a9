package kubelet

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	podCgroup   = "0::/../../kubepods-besteffort-pod0b7e1f0c_52a1_4c5e_9d0e_6f1a2b3c4d5e.slice/cri-containerd-1.scope"
	rootSockets = "Num       RefCount Protocol Flags    Type St Inode Path\n" +
		"0000000000000000: 00000002 00000000 00010000 0001 01   666 /a-pods/pod-resources/1\n" +
		"0000000000000000: 00000002 00000000 00010000 0001 01   777 /mnt/kubelet/pod-resources/2912345\n"
)

func inUnit(name string) string { return "0::/system.slice/" + name + ".service" }

// The processes are written from each distribution's source. None was recorded from a running one.
func TestDistributions(t *testing.T) {
	conf := kubeconfig("https://127.0.0.1:6444")
	const flags, k3sConf = "--kubeconfig=/opt/conf", "/var/lib/rancher/k3s/agent/kubelet.kubeconfig"
	type paths = map[string]string
	for name, test := range map[string]struct {
		kubelet, parent process
		want            Kubelet
	}{
		"kubeadm, with its own cgroups on v1": {
			kubelet: process{args: flags, cgroup: "2:name=systemd:/system.slice/kubelet.service\n1:cpu:/system.slice/containerd.service"},
			want:    Kubelet{LogsToUnit: true, Settings: Settings{Unit: "kubelet.service"}},
		},
		"Bottlerocket": {
			kubelet: process{args: "--kubeconfig /opt/conf --root-dir /local/kubelet", cgroup: "0::/runtime.slice/kubelet.service"},
			want:    Kubelet{LogsToUnit: true, Settings: Settings{Unit: "kubelet.service", Dir: "/local/kubelet"}},
		},
		"hyperkube": {
			kubelet: process{comm: "hyperkube", program: "/usr/bin/hyperkube", args: "kubelet " + flags, cgroup: inUnit("kubelet")},
			parent:  process{comm: "hyperkube", program: "/usr/bin/hyperkube", args: "kube-proxy --kubeconfig=/x"},
			want:    Kubelet{LogsToUnit: true, Settings: Settings{Unit: "kubelet.service"}},
		},
		"below a script of the same name": {
			kubelet: process{args: flags, cgroup: inUnit("kubelet")},
			parent:  process{program: "/bin/bash", args: "/usr/local/bin/kubelet --v=2"},
			want:    Kubelet{LogsToUnit: true, Settings: Settings{Unit: "kubelet.service"}},
		},
		"klog's own file": {
			kubelet: process{args: flags + " --logtostderr=false --log_file=k.log", cgroup: inUnit("kubelet")},
			want:    Kubelet{Settings: Settings{Unit: "kubelet.service", LogFile: "/etc/k.log"}},
		},
		"k3s": {
			kubelet: process{comm: "k3s-agent", program: "/usr/local/bin/k3s agent", cgroup: inUnit("k3s-agent"), files: paths{"root" + k3sConf: conf}},
			want:    Kubelet{Embedded: true, LogsToUnit: true, Kubeconfig: k3sConf, Settings: Settings{Unit: "k3s-agent.service"}},
		},
		"k3s, moved and under OpenRC": {
			kubelet: process{
				comm: "k3s-server", program: "/usr/local/bin/k3s server", cgroup: "0::/openrc.k3s", stderr: "/var/log/k3s.log",
				files: paths{"root/srv/k3s/agent/kubelet.kubeconfig": conf, "root" + k3sConf: "stale", "net/unix": rootSockets},
				links: paths{"fd/7": "/srv/k3s/agent/containerd/containerd.log", "fd/8": "socket:[777]"},
			},
			want: Kubelet{Embedded: true, Kubeconfig: "/srv/k3s/agent/kubelet.kubeconfig", Settings: Settings{Unit: defaultUnit, Dir: "/mnt/kubelet", LogFile: "/var/log/k3s.log"}},
		},
		"k3s --log": {
			kubelet: process{
				comm: "exe", program: "k3s server", cgroup: inUnit("k3s"), stderr: "pipe:[5]",
				files: paths{"root/srv/agent/kubelet.kubeconfig": conf}, links: paths{"exe": "/srv/data/0a1b/bin/k3s"},
			},
			parent: process{comm: "k3s-server", program: "/usr/local/bin/k3s init", links: paths{"fd/5": "/srv/all.log"}},
			want:   Kubelet{Embedded: true, Kubeconfig: "/srv/agent/kubelet.kubeconfig", Settings: Settings{Unit: "k3s.service", LogFile: "/srv/all.log"}},
		},
		"k0s": {
			kubelet: process{args: flags + " --root-dir=/var/lib/k0s/kubelet", cgroup: inUnit("k0sworker"), stderr: "pipe:[5]"},
			parent:  process{comm: "k0s", cgroup: inUnit("k0sworker")},
			want:    Kubelet{Wrapped: true, LogsToUnit: true, Settings: Settings{Unit: "k0sworker.service", Dir: "/var/lib/k0s/kubelet"}},
		},
		"MicroK8s": {
			kubelet: process{
				comm: "kubelite", program: "/snap/microk8s/1/kubelite", args: "--kubelet-args-file=/opt/args --kubeconfig-file=/admin",
				environ: "SNAP_DATA=/opt SNAP_COMMON=/var/snap/microk8s/common", cgroup: inUnit("snap.microk8s.daemon-kubelite"),
				files: paths{"root/opt/args": "--kubeconfig ${SNAP_DATA}/conf\n--root-dir=\"${SNAP_COMMON}/var/lib/kubelet\"\n # --root-dir=/old\n"},
			},
			want: Kubelet{Embedded: true, LogsToUnit: true, Settings: Settings{Unit: "snap.microk8s.daemon-kubelite.service", Dir: "/var/snap/microk8s/common/var/lib/kubelet"}},
		},
		"RKE2, before its first line": {
			kubelet: process{args: flags, cgroup: inUnit("rke2-agent"), stderr: "pipe:[5]"},
			parent:  process{comm: "rke2", links: paths{"fd/5": "/opt/containerd/containerd.log"}},
			want:    Kubelet{Settings: Settings{Unit: "rke2-agent.service", LogFile: "/opt/logs/kubelet.log"}},
		},
		"RKE2, with another file": {
			kubelet: process{args: flags, cgroup: inUnit("rke2-agent"), stderr: "pipe:[5]"},
			parent:  process{comm: "rke2", links: paths{"fd/5": "/var/log/kubelet.log"}},
			want:    Kubelet{Settings: Settings{Unit: "rke2-agent.service", LogFile: "/var/log/kubelet.log"}},
		},
		"Talos": {
			kubelet: process{args: flags, cgroup: "0::/../../../podruntime/kubelet", stderr: "pipe:[5]"},
			want:    Kubelet{Settings: Settings{Unit: defaultUnit, LogFile: "/var/log/kubelet.log"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			test.kubelet.pid, test.kubelet.conf = 9, conf
			processes := []process{test.kubelet}
			if test.parent.comm+test.parent.program != "" {
				test.parent.pid, processes[0].parent = 8, 8
				processes = append(processes, test.parent)
			}
			want := test.want
			want.PID, want.Server = 9, "127.0.0.1:6444"
			if want.Dir == "" {
				want.Dir = "/data/kubelet"
			}
			if want.Kubeconfig == "" {
				want.Kubeconfig = "/opt/conf"
			}
			if got := newFinder(t, Settings{}, processes...).Find(start); got != want {
				t.Errorf("got  %+v\nwant %+v", got, want)
			}
		})
	}
}

func TestLookalikes(t *testing.T) {
	for name, p := range map[string]process{
		"in a pod with the host's pids": {args: "--kubeconfig=/opt/conf", cgroup: podCgroup},
		"k3s in a pod":                  {comm: "k3s-server", program: "/bin/k3s server", nested: true},
		"k3s in a pod with those pids":  {comm: "k3s-server", program: "/bin/k3s server", cgroup: podCgroup},
		"k3s as kubectl":                {comm: "k3s", program: "k3s", args: "kubectl logs agent"},
		"k3s's help":                    {comm: "k3s-server", program: "k3s", args: "server --help"},
		"another program run as exe":    {comm: "exe", program: "vault", args: "agent"},
		"hyperkube as an apiserver":     {comm: "hyperkube", program: "hyperkube", args: "kube-apiserver --v=2"},
		"a longer name":                 {comm: "kubelet-monitor", args: "--kubeconfig=/opt/conf"},
	} {
		p.pid = 9
		if got := newFinder(t, Settings{}, p).Find(start); got.PID != 0 {
			t.Errorf("%s: got %+v", name, got)
		}
	}
	nodeInAPod := []process{{pid: 1, comm: "systemd", cgroup: podCgroup}, {pid: 9, args: "--v=2", cgroup: podCgroup}}
	if got := newFinder(t, Settings{}, nodeInAPod...).Find(start); got.PID != 9 {
		t.Errorf("on a node that is a pod, got %+v", got)
	}
}

func TestK3sKeepsItsRootWhileItRestarts(t *testing.T) {
	k3s := process{pid: 9, comm: "k3s-agent", program: "k3s agent"}
	finder := newFinder(t, Settings{}, k3s)
	if got := finder.Find(start); got.NoServer == nil || !strings.Contains(got.NoServer.Error(), "kubelet.kubeconfig") {
		t.Errorf("with no kubeconfig, got %+v", got)
	}
	now := start
	for i, socket := range []string{"socket:[777]", "pipe:[1]"} {
		must(t, os.RemoveAll(filepath.Join(finder.procDir, "9")))
		k3s.pid, k3s.links = 9+i, map[string]string{"fd/8": socket}
		k3s.files = map[string]string{"net/unix": rootSockets, "root" + k3sDataDir + "/agent/kubelet.kubeconfig": kubeconfig("https://127.0.0.1:6444")}
		k3s.add(t, finder.procDir)
		now = now.Add(rescanPeriod)
		if got := finder.Find(now); got.PID != k3s.pid || got.Dir != "/mnt/kubelet" {
			t.Errorf("with %s, got %+v", socket, got)
		}
	}
}

func TestAFlagChoosesBetweenJournalAndFile(t *testing.T) {
	for overrides, want := range map[Settings]string{{}: "/var/log/k.log", {Unit: "a.service"}: "", {LogFile: "/b"}: "/b"} {
		if got := newFinder(t, overrides, process{pid: 9, args: "--v=2", stderr: "/var/log/k.log"}).Find(start); got.LogFile != want {
			t.Errorf("%+v gave %+v", overrides, got)
		}
	}
}
