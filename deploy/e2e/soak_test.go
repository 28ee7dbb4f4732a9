//go:build root && soak

package e2e

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/csi"
)

var soakLength = flag.Duration("soak", 30*time.Minute, "how long TestSoak repeats its steps; it takes each at least once")

const soakPace = 10 * time.Second

// soak is a cluster of its own, and all that has been done to it.
type soak struct {
	cluster *cluster.Cluster
	// The agent on steady runs throughout and is measured. The one on restless is killed now and then.
	steady, restless *cluster.Worker
	churn            podChurn
	// spare is a second driver, whose faults do not affect the churning pods.
	spare *csi.Driver
	watch alarmWatch

	began   time.Time
	round   int
	causes  []soakCause
	diary   []soakEntry
	samples []soakSample
}

type soakEntry struct {
	at         time.Time
	node, what string
}

func TestSoak(t *testing.T) {
	s := startSoak(t)
	agent, err := s.steady.AwaitAgent(t.Context())
	must(t, err)
	s.run(t)

	s.print(t)
	for _, alarm := range falseAlarms(s.watch.collected(), s.causes) {
		t.Errorf("a false alarm on %s at %s: %s", alarm.node, s.clock(alarm.at), alarm.text)
	}
	s.wantFlat(t)
	last, err := s.steady.AwaitAgent(t.Context())
	must(t, err)
	if restarts := last.Status.ContainerStatuses[0].RestartCount; last.UID != agent.UID || restarts != 0 {
		t.Errorf("the measured agent did not last: it was %s, and is %s after %d restarts", agent.Name, last.Name, restarts)
	}
}

func startSoak(t *testing.T) *soak {
	k8s, err := shared(currentVersion, true)()
	must(t, err)
	s := &soak{cluster: k8s, watch: alarmWatch{cluster: k8s, nodes: map[types.UID]corev1.Node{}}}
	var watching sync.WaitGroup
	t.Cleanup(watching.Wait)
	watching.Go(func() { wait.UntilWithContext(t.Context(), s.watch.followNodes, time.Second) })
	watching.Go(func() { wait.UntilWithContext(t.Context(), s.watch.noteEvents, time.Second) })

	s.churn.cluster = k8s
	s.churn.driver, err = csi.NewDriver(t.Context(), k8s, "churn.csi.invalid")
	must(t, err)
	steady := s.addWorker(t, "steady")
	s.steady, s.restless = steady.Worker, s.addWorker(t, "restless").Worker
	s.spare = steady.startDriver()
	s.churn.homes = []*cluster.Worker{s.steady, s.restless}
	s.churn.startDatabases(steady)
	return s
}

// on wraps a worker in a node, so that it has the other tests' helpers. Those that need the conditions' history do not work.
func (s *soak) on(t *testing.T, worker *cluster.Worker) *node {
	return &node{Worker: worker, t: t, cluster: s.cluster}
}

func (s *soak) addWorker(t *testing.T, name string) *node {
	t.Helper()
	worker, err := s.cluster.AddWorker(t.Context(), name)
	must(t, err)
	n := s.on(t, worker)
	t.Cleanup(func() {
		if t.Failed() {
			log, _ := n.Run(context.WithoutCancel(t.Context()), "sh", "-c", "cat /var/log/pods/nodesleuth_*/*/*.log | cut -d ' ' -f 4- | tail -n 300")
			t.Logf("the agent's log on %s:\n%s", name, log)
		}
		must(t, worker.PowerOff())
	})
	s.awaitHealthy(n)
	s.churn.admit(n)
	return n
}

// run takes the steps in order, while pods churn and the agent is sampled. It stops after a step that times out, whose fault may remain.
func (s *soak) run(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	var background sync.WaitGroup
	defer background.Wait()
	defer stop()
	repeat := func(period time.Duration, do func(context.Context) error) {
		background.Go(func() {
			wait.NonSlidingUntilWithContext(ctx, func(ctx context.Context) {
				if err := do(ctx); err != nil && ctx.Err() == nil {
					t.Error(err)
				}
			}, period)
		})
	}
	s.began = time.Now()
	repeat(soakPace, s.churn.step)
	repeat(soakPace, func(ctx context.Context) error {
		sample, err := sampleAgent(ctx, s.steady)
		if err == nil {
			s.samples = append(s.samples, sample)
		}
		return err
	})

	for i := 0; i < len(soakSteps) || time.Since(s.began) < *soakLength; i++ {
		step := soakSteps[i%len(soakSteps)]
		s.round = 1 + i/len(soakSteps)
		finished := false
		if !t.Run(fmt.Sprint(step.name, "-", s.round), func(t *testing.T) { step.take(s, t); finished = true }) && !finished {
			return
		}
	}
	// An alarm that the last step set off may yet be on its way.
	s.settle(s.on(t, s.steady))
}

// settle waits for a new finding's Event, which goes out after all those on the Node.
func (s *soak) settle(n *node) {
	_, absent := n.ConfigMap("absent")
	must(n.t, s.cluster.Create(n.t.Context(), n.Pod("canary", absent)))
	n.awaitEvent("Pod/canary", "VolumeSourceMissing")
	s.note(n.t, n.Name, "the end")
}

func (s *soak) note(t *testing.T, host, format string, args ...any) {
	t.Helper()
	entry := soakEntry{time.Now(), host, fmt.Sprintf(format, args...)}
	s.diary = append(s.diary, entry)
	t.Logf("%s %s: %s", entry.at.UTC().Format(time.TimeOnly), entry.node, entry.what)
}

func (s *soak) clock(at time.Time) string {
	since := at.Sub(s.began)
	return fmt.Sprintf("%02d:%02d", int(since.Minutes()), int(since.Seconds())%60)
}

func logTable(t *testing.T, title string, rows []string) {
	t.Helper()
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, err := fmt.Fprintln(table, strings.Join(rows, "\n"))
	must(t, err)
	must(t, table.Flush())
	t.Logf("%s\n%s", title, &text)
}

func (s *soak) print(t *testing.T) {
	entries := slices.Clone(s.diary)
	for _, alarm := range s.watch.collected() {
		headline, _, _ := strings.Cut(alarm.text, ": ")
		entries = append(entries, soakEntry{alarm.at, alarm.node, "-> " + headline})
	}
	slices.SortStableFunc(entries, func(a, b soakEntry) int { return a.at.Compare(b.at) })
	var rows []string
	for _, entry := range entries {
		rows = append(rows, s.clock(entry.at)+"\t"+entry.node+"\t"+entry.what)
	}
	logTable(t, fmt.Sprintf("What happened from %s, in %d steps of churn:", s.began.UTC().Format(time.TimeOnly), s.churn.steps), rows)

	rows = []string{"minute\tmemory (KiB)\tdescriptors\tgoroutines\tthreads\tprocesses"}
	const perMinute = int(time.Minute / soakPace)
	for i := 0; i < len(s.samples); i += perMinute {
		sample := s.samples[i]
		rows = append(rows, fmt.Sprintf("%d\t%d\t%d\t%d\t%d\t%d", i/perMinute, sample.memoryKiB, sample.descriptors, sample.goroutines, sample.threads, sample.processes))
	}
	logTable(t, "The agent on "+s.steady.Name+":", rows)
}

func (s *soak) wantFlat(t *testing.T) {
	trends, err := soakTrends(s.samples)
	must(t, err)
	rows := []string{"\tfloor in each fifth\tpeak\tgrowth\tallowed"}
	for _, trend := range trends {
		rows = append(rows, fmt.Sprintf("%s\t%v\t%d\t%+d\t%d", trend.name, trend.floors, trend.peak, trend.growth(), trend.tolerance))
		if !trend.isFlat() {
			t.Errorf("%s grew by %d", trend.name, trend.growth())
		}
	}
	logTable(t, "Its trends:", rows)
}
