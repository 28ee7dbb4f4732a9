package uninstall

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/agent/signing"
)

// cluster serves pages of two Nodes, and patches them as an apiserver does.
type cluster struct {
	mu    sync.Mutex
	nodes []corev1.Node
	// agents are the answers to each list of pods. The last one stands.
	agents [][]corev1.Pod
	// failures are status codes by the last name in a path, or by the Node's.
	failures map[string]int
	patches  int
}

func newCluster(count int) *cluster {
	c := &cluster{agents: [][]corev1.Pod{nil}}
	for i := range count {
		node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n" + strconv.Itoa(i)}}
		node.Status.Conditions = []corev1.NodeCondition{{Type: "Ready"}, {Type: "FrequentRestartProblem"}}
		if i > 0 {
			node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: "RBDProblem"}, corev1.NodeCondition{Type: "APIServerProblem"})
		}
		c.nodes = append(c.nodes, node)
	}
	return c
}

func (c *cluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	name := path.Base(strings.TrimSuffix(r.URL.Path, "/status"))
	if r.Method == http.MethodPatch {
		c.patches++
	}
	switch {
	case c.failures[name] != 0:
		w.WriteHeader(c.failures[name])
	case name == "pods":
		_ = json.NewEncoder(w).Encode(corev1.PodList{Items: c.agents[0]})
		c.agents = c.agents[min(1, len(c.agents)-1):]
	case name == "nodes":
		from, _ := strconv.Atoi(r.FormValue("continue"))
		page := corev1.NodeList{Items: c.nodes[from:min(from+2, len(c.nodes))]}
		if from+2 < len(c.nodes) {
			page.Continue = strconv.Itoa(from + 2)
		}
		_ = json.NewEncoder(w).Encode(page)
	default:
		i, _ := strconv.Atoi(name[1:])
		before, _ := json.Marshal(c.nodes[i])
		patch, _ := io.ReadAll(r.Body)
		after, _ := strategicpatch.StrategicMergePatch(before, patch, corev1.Node{})
		c.nodes[i] = corev1.Node{}
		_ = json.Unmarshal(after, &c.nodes[i])
		_, _ = w.Write(after)
	}
}

// remove returns what was printed, and the error after it.
func (c *cluster) remove(t *testing.T, options Options) string {
	server := httptest.NewServer(c)
	defer server.Close()
	var out strings.Builder
	options.Namespace = "nodesleuth"
	err := RemoveConditions(t.Context(), &rest.Config{Host: server.URL}, options, &out)
	return fmt.Sprintf("%serror: %v", &out, err)
}

func TestOnlyOurConditionsGo(t *testing.T) {
	c := newCluster(5)
	c.remove(t, Options{})
	for _, node := range c.nodes {
		if diff := cmp.Diff(newCluster(1).nodes[0].Status, node.Status); diff != "" {
			t.Errorf("%s (-want +got):\n%s", node.Name, diff)
		}
	}
	if got := c.remove(t, Options{}); c.patches != 4 || !strings.Contains(got, "5 in all, 0 with") {
		t.Errorf("after a second run, %d patches: %s", c.patches, got)
	}
}

func TestTheKeysGoToo(t *testing.T) {
	c := newCluster(2) // The first has none of our conditions.
	for i := range c.nodes {
		c.nodes[i].Annotations = map[string]string{signing.KeysAnnotation: "{}", "note": "kept"}
	}
	c.remove(t, Options{})
	for _, node := range c.nodes {
		if len(node.Annotations) != 1 || node.Annotations["note"] != "kept" || len(node.Status.Conditions) != 2 {
			t.Errorf("%s has %v and %v", node.Name, node.Annotations, node.Status.Conditions)
		}
	}
}

func TestWhatItSaysAndDoes(t *testing.T) {
	running := corev1.Pod{Spec: corev1.PodSpec{NodeName: "n1"}}
	leaving, evicted := running, running
	leaving.DeletionTimestamp, evicted.Status.Phase = new(metav1.Now()), corev1.PodFailed
	const allDone = "Nodes: 8 in all, 7 with nodesleuth's conditions; removed them from 7.\nerror: <nil>"
	for name, test := range map[string]struct {
		options  Options
		agents   [][]corev1.Pod
		failures map[string]int
		patches  int
		want     []string
	}{
		"no agents":        {agents: [][]corev1.Pod{{evicted}}, patches: 7, want: []string{"n7: removed 2 of", allDone}},
		"a dry run":        {options: Options{DryRun: true}, agents: [][]corev1.Pod{{running}}, want: []string{"would remove them from 7"}},
		"an agent runs":    {agents: [][]corev1.Pod{{running}}, want: []string{"error: agents still run on n1", "--force"}},
		"by force":         {options: Options{Force: true}, agents: [][]corev1.Pod{{running}}, patches: 7, want: []string{"Warning: agents' pods remain on n1", allDone}},
		"an agent goes":    {options: Options{Wait: time.Hour}, agents: [][]corev1.Pod{{running}, nil}, patches: 7, want: []string{"to go.\nn1: ", allDone}},
		"a dead node":      {agents: [][]corev1.Pod{{leaving}}, patches: 7, want: []string{"Warning: agents' pods remain on n1", allDone}},
		"pods are hidden":  {failures: map[string]int{"pods": 403}, want: []string{"error: cannot tell whether agents still run"}},
		"nodes are hidden": {failures: map[string]int{"nodes": 403}, want: []string{"error: cannot list the Nodes"}},
		"a node has gone":  {failures: map[string]int{"n2": 404}, patches: 7, want: []string{allDone}},
		"one node fails":   {failures: map[string]int{"n2": 500}, patches: 7, want: []string{"from 6.", "still on 1 of the Nodes"}},
		"all fail": {
			failures: map[string]int{"n1": 403, "n2": 403, "n3": 403, "n4": 403, "n5": 403}, patches: maxFailures,
			want: []string{"from 0.", "still on 7 of the Nodes"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(8)
			if c.failures = test.failures; test.agents != nil {
				c.agents = test.agents
			}
			got := c.remove(t, test.options)
			for _, part := range test.want {
				if !strings.Contains(got, part) || c.patches != test.patches {
					t.Errorf("want %q and %d patches, got %d:\n%s", part, test.patches, c.patches, got)
				}
			}
		})
	}
}
