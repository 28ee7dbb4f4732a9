//go:build root && scale

package scale

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

const (
	answerBy = 10 * time.Second
	// stuckPods share one cause.
	stuckPods = 200
)

// The apiserver and the agents are real. The kubelets are stood in for, and do nothing but pass on port-forwards.
func TestThePluginOnAFleet(t *testing.T) {
	c := newEmptyFleet(t)
	c.addRunningPods(t)
	kubelets := c.serveKubelets(t)
	c.startServingAgents(t)
	plugin := filepath.Join(t.TempDir(), "kubectl-sleuth")
	if out, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", plugin, "../../cmd/kubectl-sleuth").CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}

	// measure requires the number of stuck pods, in one finding, and that just so many agents are asked and answer.
	measure := func(t *testing.T, stuck, asked, silent int) {
		t.Helper()
		for range 3 {
			kubelets.asked.Store(0)
			began := time.Now()
			report, err := c.sleuthPods(t.Context(), plugin)
			must(t, err)
			took := time.Since(began)
			t.Logf("%d of %d pods stuck, %d agents asked: %.1f s", len(report.Stuck), report.Pods, kubelets.asked.Load(), took.Seconds())
			unanswered := slices.DeleteFunc(slices.Clone(report.Unseen), func(gap string) bool { return !isSilence.MatchString(gap) })
			if took > answerBy || len(report.Stuck) != stuck || len(report.Findings) != min(stuck, 1) || int(kubelets.asked.Load()) != asked || len(unanswered) != min(silent, 1) {
				t.Errorf("got %d findings, and could not see %q", len(report.Findings), report.Unseen)
			}
		}
	}
	t.Run("nothing stuck", func(t *testing.T) { measure(t, 0, 0, 0) })

	few := min(3, len(c.nodes))
	c.addStuckPods(t, "few", c.nodes[:few], few)
	t.Run("on a few nodes", func(t *testing.T) { measure(t, few, few, 0) })

	c.addStuckPods(t, "all", c.nodes, stuckPods-few)
	t.Run("on all nodes", func(t *testing.T) { measure(t, stuckPods, len(c.nodes), 0) })

	kubelets.hang.Store(true)
	t.Run("no kubelet answers", func(t *testing.T) { measure(t, stuckPods, len(c.nodes), len(c.nodes)) })
}

func (c *fleet) sleuthPods(ctx context.Context, plugin string) (report api.PodsReport, _ error) {
	out, err := c.Control.Run(ctx, plugin, "pods", "--all-namespaces", "--output=json")
	if failure := json.Unmarshal([]byte(out), &report); failure != nil {
		return report, errors.Join(err, failure)
	}
	return report, nil
}

// startServingAgents gives each a state port of its own, since they share the control plane's network.
func (c *fleet) startServingAgents(t *testing.T) {
	t.Helper()
	_, err := c.StartRelay("haproxy", cluster.LoadBalancer, c.Address(0))
	must(t, err)
	must(t, each(len(c.nodes), func(i int) error { return c.startAgent(c.nodes[i], firstStatePort+i) }))
	c.awaitAll(t, corev1.ConditionFalse, diagnose.VolumeAttachProblem)
}

// addStuckPods spreads pods over the nodes. No attacher touches their VolumeAttachments, and it waits until each node's agent says so.
func (c *fleet) addStuckPods(t *testing.T, name string, nodes []*node, count int) {
	t.Helper()
	ctx := t.Context()
	must(t, each(count, func(i int) error {
		pod := newRealisticPod(name+"-"+strconv.Itoa(i), nodes[i%len(nodes)].name)
		if err := errors.Join(c.addClaim(ctx, pod.Name), c.addAttachment(ctx, pod), c.create(ctx, "pods", pod)); err != nil {
			return err
		}
		pod.Status.StartTime = &pod.CreationTimestamp
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}}}}
		return c.putStatus(ctx, "pods", pod)
	}))
	must(t, each(len(nodes), func(i int) error {
		return lab.Await(ctx, func(ctx context.Context) error {
			answer, err := host.AskLoopback[api.Node](ctx, c.Control, firstStatePort+i, api.NodePath)
			var named int
			for _, f := range answer.Findings {
				named += len(slices.DeleteFunc(f.Pods, func(pod string) bool { return !strings.HasPrefix(pod, tenants+"/"+name+"-") }))
			}
			if want := (count + len(nodes) - 1 - i) / len(nodes); named != want {
				return errors.Join(err, fmt.Errorf("the agent of %s names %d pods, not %d: %+v", nodes[i].name, named, want, answer))
			}
			return err
		})
	}))
}

var isSilence = regexp.MustCompile(`^The agent on [^:]*(?:\d|more): `)
