//go:build root && long && node

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/storage"
	"github.com/nodesleuth/nodesleuth/deploy/lab/vm"
)

// eventLimit is how soon after the harm its Event must come.
const eventLimit = 30 * time.Second

// realNode is a Debian worker under QEMU.
type realNode struct {
	*node
	vm *vm.Node
}

var debianDisk = sync.OnceValues(func() (vm.Disk, error) { return vm.BuildDisk(context.Background(), os.Stdout) })

// fileServer is in the cluster "current". Each test gives it addresses of its own.
var fileServer = sync.OnceValues(func() (*storage.Server, error) {
	disk, err := debianDisk()
	if err != nil {
		return nil, err
	}
	k8s, err := current()
	if err != nil {
		return nil, err
	}
	return storage.Start(context.Background(), k8s, "file-server", disk)
})

// booting lets one machine boot at a time. That takes a whole core, and the others' Events are being timed.
var booting sync.Mutex

// churningNode's test has the machine to itself until it calls Parallel. Its agent lives for seconds, and takes that long to start under emulation.
const churningNode = "mismatch"

// bootRealNode fails the test at its end if AppArmor has denied anything.
func bootRealNode(t *testing.T, in sharedCluster, name string) *realNode {
	t.Helper()
	leaveOutIf(t, vm.Runnable())
	processors := 1
	if name == churningNode {
		processors = 2
	} else {
		t.Parallel()
	}
	booting.Lock()
	defer booting.Unlock()
	disk, err := debianDisk()
	must(t, err)
	k8s, err := in()
	must(t, err)
	machine, err := vm.AddNode(t.Context(), k8s, name, disk, processors)
	must(t, err)
	n := &realNode{node: watchWorker(t, machine.Worker), vm: machine}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), time.Minute)
		defer cancel()
		if denials, err := machine.Run(ctx, `journalctl --quiet _TRANSPORT=kernel _TRANSPORT=audit | grep 'apparmor="DENIED"' || true`); err != nil || denials != "" {
			t.Errorf("AppArmor's denials: %v\n%s", err, denials)
		}
		if t.Failed() {
			t.Log(machine.Run(ctx, "dmesg | tail -n 25; "+askAgent))
		}
	})
	return n
}

// newRealNode has the shipped DaemonSet, none of whose probes may ever fail.
func newRealNode(t *testing.T, name string) *realNode {
	t.Helper()
	n := bootRealNode(t, current, name)
	n.awaitDaemonSet()
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), time.Minute)
		defer cancel()
		if failures, err := n.vm.Run(ctx, `grep -h '"probe failed' /var/log/pods/nodesleuth_*/*/*.log || true`); err != nil || failures != "" {
			t.Errorf("the probes' failures: %v\n%s", err, failures)
		}
	})
	return n
}

// newStorageNode also returns the file server, with as many new addresses as asked for.
func newStorageNode(t *testing.T, name string, count int) (n *realNode, server *storage.Server, addresses []string) {
	t.Helper()
	n = newRealNode(t, name)
	server, err := fileServer()
	must(t, err)
	for range count {
		address, err := server.AddAddress(t.Context())
		must(t, err)
		addresses = append(addresses, address)
	}
	return n, server, addresses
}

func (n *realNode) sh(format string, args ...any) string {
	n.t.Helper()
	output, err := n.vm.Run(n.t.Context(), fmt.Sprintf(format, args...))
	must(n.t, err)
	return output
}

// cause returns a function that undoes a fault.
func (n *realNode) cause(undo lab.Undo, err error) (mend func()) {
	n.t.Helper()
	must(n.t, err)
	return func() {
		n.t.Helper()
		must(n.t, undo(n.t.Context()))
	}
}

// claim makes a claim that several pods of any node may use.
func (n *realNode) claim(name string, source corev1.PersistentVolumeSource, mountOptions ...string) corev1.VolumeSource {
	n.t.Helper()
	volume, err := n.ClaimWith(n.t.Context(), name, source, cluster.ClaimOptions{MountOptions: mountOptions})
	must(n.t, err)
	return volume
}

// localDisk makes an ext4 on a loop device, and returns its path and a claim of it.
func (n *realNode) localDisk(name string) (string, corev1.VolumeSource) {
	n.t.Helper()
	device := n.sh("mkfs.ext4 -q -e remount-ro /var/%s.img 32M >/dev/null; losetup --find --show /var/%[1]s.img", name)
	volume, err := n.Claim(n.t.Context(), name, corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: device}})
	must(n.t, err)
	return device, volume
}

func (n *realNode) secret(name string, data map[string]string) *corev1.SecretReference {
	n.t.Helper()
	must(n.t, n.cluster.Create(n.t.Context(), &corev1.Secret{TypeMeta: cluster.CoreType("Secret"), ObjectMeta: metav1.ObjectMeta{Namespace: n.Name, Name: name}, StringData: data}))
	return &corev1.SecretReference{Namespace: n.Name, Name: name}
}

// idler describes a pod that does nothing with its volume, and ends on SIGTERM.
func (n *realNode) idler(name string, volume corev1.VolumeSource) *corev1.Pod {
	pod := n.Pod(name, volume)
	pod.Spec.Containers[0].Image = cluster.PauseImage
	return pod
}

// writer describes a pod that writes to its volume every 2 s, and ends on SIGTERM.
func (n *realNode) writer(name string, volume corev1.VolumeSource) *corev1.Pod {
	pod := n.Pod(name, volume)
	pod.Spec.Containers[0].Command = busyboxShell("trap exit TERM; while :; do dd if=/dev/zero of=/data/" + name + " bs=4k count=1 conv=fsync 2>/dev/null; sleep 2; done & wait")
	return pod
}

// create returns when the pods were created.
func (n *realNode) create(pods ...*corev1.Pod) time.Time {
	n.t.Helper()
	for _, pod := range pods {
		must(n.t, n.cluster.Create(n.t.Context(), pod))
	}
	return time.Now()
}

// remove deletes pods, and waits until they have gone.
func (n *realNode) remove(pods ...string) {
	n.t.Helper()
	n.deletePods(pods...)
	for _, pod := range pods {
		must(n.t, n.cluster.AwaitGone(n.t.Context(), n.Name, pod))
	}
}

// wantTold is awaitPodTold, with the Event in time.
func (n *realNode) wantTold(pod, reason string, began time.Time, parts ...string) api.Finding {
	n.t.Helper()
	finding := n.awaitPodTold(pod, reason, began, parts...)
	n.wantInTime("Pod/"+pod, reason, began)
	return finding
}

func (n *realNode) wantInTime(object, reason string, began time.Time) {
	n.t.Helper()
	if took := n.awaitEvent(object, reason).FirstTimestamp.Sub(began.Truncate(time.Second)); took > eventLimit {
		n.t.Errorf("%s on %s took %s", reason, object, took)
	}
}

// wantStepsWithout requires that no step has any of the words.
func (n *realNode) wantStepsWithout(f api.Finding, words ...string) {
	n.t.Helper()
	for _, step := range f.Steps {
		for _, word := range words {
			if regexp.MustCompile(`(?i)\b(?:volume)?` + word).MatchString(step.Text + " " + step.Command) {
				n.t.Errorf("%s has a step about %q: %+v", f.Reason, word, step)
			}
		}
	}
}

// wantOneFinding waits until the agent has one finding of the reason, which lists just those pods. One that was deleted counts
// only while it is there: the kernel can unmount a silent share that has nothing left to write.
func (n *realNode) wantOneFinding(reason string, pods ...string) {
	n.t.Helper()
	var found api.Finding
	await(n.t, func(ctx context.Context) error {
		pods := slices.DeleteFunc(slices.Clone(pods), func(pod string) bool {
			found, err := n.cluster.Kubectl(ctx, "get", "pod", "--namespace", n.Name, pod, "--ignore-not-found")
			return err == nil && found == ""
		})
		view, err := viewIn(n.vm.Run(ctx, askAgent))
		if err != nil || len(view.Findings) != 1 || string(view.Findings[0].Reason) != reason || len(view.Findings[0].Pods) != len(pods) {
			return errors.Join(err, fmt.Errorf("got %+v", view.Findings))
		}
		found = view.Findings[0]
		return mentions(fmt.Sprint(found.Pods), pods...)
	})
	n.t.Log(found.Message)
}

// The matches for journalctl that select a log.
const (
	kernelsLog  = "_TRANSPORT=kernel + SYSLOG_IDENTIFIER=multipathd"
	kubeletsLog = "--all --unit=kubelet"
)

// wantAnalyzed feeds a log from a time on to nodesleuth analyze, until that gives the reason first, of the findings that name the pods.
func (n *realNode) wantAnalyzed(log string, since time.Time, reason string, pods ...string) {
	n.t.Helper()
	await(n.t, func(ctx context.Context) error {
		found, err := n.analyzeLog(ctx, log, since)
		found = slices.DeleteFunc(found, func(f api.Finding) bool { return mentions(fmt.Sprint(f.Pods), pods...) != nil })
		if len(found) == 0 || string(found[0].Reason) != reason {
			return errors.Join(err, fmt.Errorf("analyze does not give %s first: %+v", reason, found))
		}
		n.t.Logf("nodesleuth analyze: %s", found[0].Message)
		return nil
	})
}

func (n *realNode) analyzeLog(ctx context.Context, log string, since time.Time) ([]api.Finding, error) {
	lines, err := n.vm.Run(ctx, fmt.Sprintf("journalctl --since @%d %s", since.Unix(), log))
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, agentBinary, "analyze", "--output=json")
	cmd.Stdin = strings.NewReader(lines)
	out, _ := cmd.Output() // Its exit status only says whether there are findings.
	var page struct{ Findings []api.Finding }
	err = json.Unmarshal(out, &page)
	return page.Findings, err
}
