//go:build root

package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
)

const (
	manifest   = "../nodesleuth.yaml"
	oldVersion = "1.17.5"
)

var (
	version  = flag.String("kubernetes", install.DefaultVersion, "the Kubernetes version of most tests")
	jsonLogs = flag.Bool("json-logs", false, "have the kubelets of that version log JSON")
	alsoOld  = flag.Bool("also-old", true, "run some tests on "+oldVersion+" as well")
)

// agentBinary is built once, as it ships: the race detector would break the pod's memory limit.
var agentBinary string

// The tests share clusters, and each has a worker of its own.
var (
	current = shared(currentVersion, true)
	oldest  = shared(func() string { return oldVersion }, true)
	// bare has no DaemonSet. The agent runs there as a process of the host.
	bare = shared(currentVersion, false)
)

// old returns a cluster of the oldest version, which is the current one if their versions are equal.
func old() (*cluster.Cluster, error) {
	if currentVersion() == oldVersion {
		return current()
	}
	return oldest()
}

func currentVersion() string { return strings.TrimPrefix(*version, "v") }

var started struct {
	sync.Mutex
	clusters []*cluster.Cluster
}

type sharedCluster func() (*cluster.Cluster, error)

func shared(version func() string, withAgent bool) sharedCluster {
	return sync.OnceValues(func() (*cluster.Cluster, error) {
		ctx := context.Background()
		release, err := install.FindRelease(ctx, version(), os.Stdout)
		if err != nil {
			return nil, err
		}
		release.JSONLogs = *jsonLogs && release.Version == currentVersion()
		k8s, err := cluster.Start(ctx, release, io.Discard)
		if err != nil {
			return nil, err
		}
		started.Lock()
		started.clusters = append(started.clusters, k8s)
		started.Unlock()
		if withAgent {
			err = k8s.InstallAgent(ctx, agentBinary, manifest)
		}
		return k8s, err
	})
}

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	flag.Parse()
	if err := install.Base(context.Background(), os.Stdout); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "nodesleuth-e2e-")
	if err != nil {
		return err
	}
	defer func() {
		for _, k8s := range started.clusters {
			err = errors.Join(err, k8s.Close())
		}
		err = errors.Join(err, os.RemoveAll(dir))
	}()
	agentBinary = filepath.Join(dir, "nodesleuth")
	commands := []string{"../../cmd/nodesleuth", "../../cmd/kubectl-sleuth", "../../cmd/nodesleuth-lab"}
	build := exec.Command("go", slices.Concat([]string{"build", "-ldflags=-s -w", "-o", dir}, sceneTags(), commands)...)
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", build, err, out)
	}
	m.Run()
	return nil
}

// onEachVersion runs a test on the current version and the oldest, side by side.
func onEachVersion(t *testing.T, test func(*testing.T, sharedCluster)) {
	t.Helper()
	t.Parallel()
	t.Run(*version, func(t *testing.T) { test(t, current) })
	if !*alsoOld || currentVersion() == oldVersion {
		return
	}
	t.Run(oldVersion, func(t *testing.T) {
		leaveOutIf(t, install.Release{Version: oldVersion, Minor: 17}.Runnable())
		test(t, old)
	})
}

// leaveOutIf skips the test, and prints why, if this machine cannot run it. In CI, that is a failure.
func leaveOutIf(t *testing.T, cannot error) {
	t.Helper()
	if cannot != nil && os.Getenv("CI") == "" {
		fmt.Printf("LEFT OUT: %s: %v\n", t.Name(), cannot)
		t.SkipNow()
	}
	must(t, cannot)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, check func(context.Context) error) {
	t.Helper()
	must(t, lab.Await(t.Context(), check))
}

func mentions(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("%q is missing from: %s", part, text)
		}
	}
	return nil
}
