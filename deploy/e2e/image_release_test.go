//go:build root && long && release

package e2e

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

const (
	builtImage = "registry.invalid/nodesleuth:dockerfile"
	// By default, journald compresses only a field of 512 bytes or more.
	compressEveryLine = "[Journal]\nCompress=64\n"
)

func onMachine(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", strings.Join(args, " "), err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func buildImage(t *testing.T, arch string) (archive string) {
	t.Helper()
	archive = filepath.Join(t.TempDir(), "image.tar")
	onMachine(t, "../release/bootstrap-image.sh", arch, builtImage, archive)
	return archive
}

// checkoutVersion is what nodesleuth version must print for a build of this tree, as of now.
func checkoutVersion(t *testing.T, arch string) []string {
	t.Helper()
	return []string{
		"nodesleuth " + onMachine(t, "../release/version.sh", "version") + "\n",
		onMachine(t, "../release/version.sh", "commit"), "linux/" + arch, "cgo:      true",
	}
}

func TestImageDiagnosesFromACurrentJournal(t *testing.T) {
	const reason, evidence = "NodeAuthorizerLag", "no relationship found"
	version := checkoutVersion(t, runtime.GOARCH)
	image := buildImage(t, runtime.GOARCH)
	n, ctx := newWorker(t, clusterWithImage(t, image), "image"), t.Context()
	n.logAgentsOnFailure()
	must(t, os.WriteFile(n.Root()+"/run/systemd/journald.conf.d/compress.conf", []byte(compressEveryLine), 0o600))
	must(t, n.RestartJournald(ctx))

	_, err := n.cluster.Control.Run(ctx, "sh", "-ec", `sed "s|$0|$1|" "$2" | kubectl apply -f -`, agentImage, builtImage, n.absolute(manifest))
	must(t, err)
	pod, err := n.AwaitAgent(ctx)
	must(t, err)
	n.awaitHealthy()
	out, err := n.cluster.Kubectl(ctx, "exec", "--namespace=nodesleuth", pod.Name, "--", "nodesleuth", "version")
	must(t, err)
	t.Log(out)
	must(t, mentions(out, version...))

	undo, err := fault.LagAuthorizer(ctx, n.Worker)
	must(t, err)
	must(t, n.StartClients(ctx))
	n.awaitRaised(reason, time.Now(), "image/db-0", "image/web-0", evidence)
	wantOnlyInZstd(t, n.Root()+"/var/log", evidence)

	must(t, undo(ctx))
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "db-0"))
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "web-0"))
	n.awaitCleared(reason, time.Now())
	n.wantHistory(reason)
}

// clusterWithImage has no other image of the agent.
func clusterWithImage(t *testing.T, archive string) sharedCluster {
	return func() (*cluster.Cluster, error) {
		k8s, err := shared(currentVersion, false)()
		must(t, err)
		k8s.AddImageArchive(archive)
		return k8s, nil
	}
}

// wantOnlyInZstd requires that text cannot be read from the journal in logDir without both zstd and the compact format.
func wantOnlyInZstd(t *testing.T, logDir, text string) (file string) {
	t.Helper()
	// The header's incompatible_flags, from systemd's JOURNAL_FILE_FORMAT.
	const flagsOffset, xz, lz4, zstd, compact = 12, 1, 2, 8, 16
	files, err := filepath.Glob(logDir + "/journal/*/*.journal")
	must(t, err)
	if len(files) != 1 {
		t.Fatalf("got the journal files %v, want one", files)
	}
	content, err := os.ReadFile(files[0])
	must(t, err)
	if flags := binary.LittleEndian.Uint32(content[flagsOffset:]); flags&(xz|lz4|zstd|compact) != zstd|compact {
		t.Errorf("%s has the flags %#b: journald must be 252 or later", files[0], flags)
	}
	if bytes.Contains(content, []byte(text)) {
		t.Errorf("%s has %q uncompressed", files[0], text)
	}
	return files[0]
}

// No worker can run the other architecture's image, so an emulator runs its files.
func TestImageForTheOtherArchitecture(t *testing.T) {
	arch, emulator := "arm64", "qemu-aarch64"
	if runtime.GOARCH == arch {
		arch, emulator = "amd64", "qemu-x86_64"
	}
	version := checkoutVersion(t, arch)
	root, declared := unpackImage(t, buildImage(t, arch))
	if declared != arch {
		t.Errorf("the image says that it is for %s", declared)
	}
	agent := []string{emulator, "-L", root, root + "/usr/local/bin/nodesleuth"}
	must(t, mentions(onMachine(t, append(agent, "version")...), version...))

	const evidence = "no relationship found"
	journal := wantOnlyInZstd(t, journalOf(t, "../release/testdata/kubelet.log"), evidence)
	// The agent cannot start its own reader under the emulator, so the test does.
	must(t, mentions(onMachine(t, append([]string{"env", "NODESLEUTH_JOURNAL_EXPORT=" + journal}, agent...)...), evidence))
}

// journalOf passes a file's lines through a journald in namespaces of its own, and returns its /var/log.
func journalOf(t *testing.T, log string) (logDir string) {
	t.Helper()
	logDir = t.TempDir()
	onMachine(t, "timeout", "--signal=KILL", "5m", "unshare", "--mount", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-ec", `
		mount -t tmpfs tmpfs /run
		mount --bind "$0" /var/log
		tr -d - </proc/sys/kernel/random/uuid >/run/machine-id
		mount --bind /run/machine-id /etc/machine-id
		mkdir -p /run/systemd/journald.conf.d /var/log/journal
		printf '%sReadKMsg=no\nAudit=\n' "$2" >/run/systemd/journald.conf.d/test.conf
		/lib/systemd/systemd-journald &
		until journalctl --sync && journalctl --flush; do sleep 0.1; done
		systemd-cat cat "$1"
		until journalctl --output=cat | grep -qF "$(tail -n 1 "$1")"; do sleep 0.1; done
		kill $!; wait`, logDir, log, compressEveryLine)
	return logDir
}

func unpackImage(t *testing.T, archive string) (root, arch string) {
	t.Helper()
	var manifests [1]struct {
		Config string
		Layers []string
	}
	must(t, json.Unmarshal([]byte(onMachine(t, "tar", "-xOf", archive, "manifest.json")), &manifests))
	var config struct{ Architecture string }
	must(t, json.Unmarshal([]byte(onMachine(t, "tar", "-xOf", archive, manifests[0].Config)), &config))
	root = t.TempDir()
	for _, layer := range manifests[0].Layers {
		onMachine(t, "sh", "-ec", `tar -xOf "$0" "$1" | tar -xC "$2"`, archive, layer, root)
	}
	return root, config.Architecture
}
