package pods

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func (c *cluster) remove(name string) {
	if err := os.Remove(filepath.Join(c.onNode.KubeletDir, "pods", refOf(name).UID)); err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) stall() { c.with(func() { c.servers[0].stalled = true }) }

func TestANormalDayTakesNoOtherRoute(t *testing.T) {
	for _, bookmarks := range []bool{true, false} {
		inCluster(t, 3, func(c *cluster) {
			c.bookmarks = bookmarks
			c.start()
			c.run(time.Minute)
			// Static pods with no copy in the API, one with a UID of its own.
			c.takeOn("0123456789abcdef0123456789abcdef")
			c.complain(facts.MountFailed, facts.PodRef{Namespace: "shop", Name: "static-n1"})
			c.takeOn(refOf("static").UID)
			c.mkdir(c.onNode.HostRoot, "var/log/pods", "shop_static-n1_"+refOf("static").UID)
			// A pod that is deleted by force, and one that the kubelet hears of long after it has gone.
			for name, delay := range map[string]time.Duration{"forced": 0, "late": 20 * time.Minute} {
				c.change(watch.Added, name)
				c.change(watch.Deleted, name)
				c.run(delay)
				c.takeOn(refOf(name).UID)
				c.complain(facts.MountFailed, refOf(name))
			}
			// The kubelet is ahead on a busy machine.
			c.takeOn(refOf("new").UID)
			c.run(symptomDelay - 4*time.Second)
			c.change(watch.Added, "new")
			c.run(time.Hour)
			c.want("", "new", "old")
			c.wantDetoured(0)
		})
	}
}

func TestALeftoverDirectoryCostsOneList(t *testing.T) {
	inCluster(t, 3, func(c *cluster) {
		c.takeOn(refOf("orphan").UID)
		c.start()
		c.run(time.Hour)
		c.want("", "old")
		c.wantDetoured(1)
	})
}

func TestAStalledStreamIsReplaced(t *testing.T) {
	for name, test := range map[string]struct {
		happens func(*cluster)
		within  time.Duration
		want    []string
	}{
		"a pod comes": {func(c *cluster) { c.create("new") }, 20 * time.Second, []string{"new", "old"}},
		"only the log shows it": {func(c *cluster) {
			c.change(watch.Added, "new")
			c.complain(facts.VolumeLookupFailed, facts.PodRef{Namespace: "shop", Name: "new"})
		}, 20 * time.Second, []string{"new", "old"}},
		"a pod goes": {func(c *cluster) { c.change(watch.Deleted, "old"); c.remove("old") }, 20 * time.Second, nil},
		"its unmount fails": {func(c *cluster) {
			c.change(watch.Deleted, "old")
			c.complain(facts.UnmountFailed, refOf("old"))
		}, 20 * time.Second, nil},
		"the node shows nothing": {func(c *cluster) { c.change(watch.Added, "new") }, 3 * time.Minute, []string{"new", "old"}},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, 1, func(c *cluster) {
				c.start()
				c.run(70 * time.Second)
				c.stall()
				test.happens(c)
				c.run(test.within)
				c.want("", test.want...)
				c.wantDetoured(2)
			})
		})
	}
}

func TestWithoutBookmarksAWatchMustEndOnTime(t *testing.T) {
	inCluster(t, 1, func(c *cluster) {
		c.bookmarks = false
		c.start()
		c.stall()
		c.change(watch.Added, "new")
		c.run(11 * time.Minute)
		c.want("", "new", "old")
	})
}

func TestACacheThatHasStoppedIsLeft(t *testing.T) {
	inCluster(t, 5, func(c *cluster) {
		c.start()
		c.run(time.Minute)
		c.freeze(0, 2)
		c.with(func() { c.servers[1].unreachable = true })
		c.create("new")
		c.run(20 * time.Second)
		c.want("", "new", "old")
		c.wantDetoured(4) // Lists by 0, 2 and 3, and the watch.

		c.create("next")
		c.run(time.Hour)
		c.want("", "new", "next", "old")

		// When its route fails, the watch goes back to the usual one.
		c.with(func() { c.servers[0].frozenAt, c.servers[3].unreachable = 0, true })
		c.run(10 * time.Second)
		c.change(watch.Deleted, "next")
		c.run(4 * time.Second)
		c.want("", "new", "old")
	})
}

func TestWithNoBetterRouteTheWatchIsBlind(t *testing.T) {
	inCluster(t, 5, func(c *cluster) {
		c.start()
		c.run(time.Minute)
		c.freeze(0, 1, 2, 3, 4)
		c.create("new")
		c.run(failAfter - 4*time.Second)
		c.want("", "old")
		for range 6 {
			c.run(failoverWindow - failAfter)
			c.want(refOf("new").UID, "old")
			c.with(func() {
				if c.detoured > maxFailoverRequests {
					t.Errorf("it took %d requests", c.detoured)
				}
				c.detoured = 0
			})
			c.run(failAfter)
		}
		c.with(func() { c.servers[0].frozenAt = 0 })
		c.run(8 * time.Second)
		c.want("", "new", "old")
	})
}

func TestAnAgentThatStartsOnACacheThatHasStopped(t *testing.T) {
	begin := func(c *cluster, frozen ...int) {
		c.freeze(frozen...)
		c.create("new")
		c.complain(facts.VolumeLookupFailed, refOf("new"))
		c.start()
		c.onNode.Log.Series[0].Time = time.Now()
		c.watcher.Compare(c.onNode, time.Now())
		if pods := c.watcher.Observe(); pods.Health.Working && len(pods.Items) < 2 {
			t.Errorf("the first list was believed: %+v", pods)
		}
		synctest.Wait()
	}
	inCluster(t, 2, func(c *cluster) {
		begin(c, 0)
		c.run(time.Second)
		c.want("", "new", "old")
	})
	// The pod may have been deleted just before, until the kubelet has gone on for too long.
	inCluster(t, 2, func(c *cluster) {
		begin(c, 0, 1)
		c.run(maxRetriesAfterDelete - time.Minute)
		c.want("", "old")
		c.run(time.Minute)
		c.want("keeps trying", "old")
		c.complain(facts.HeartbeatFailed, facts.PodRef{})
		c.run(time.Minute)
		c.want("", "old")
	})
}

func TestTheLogAloneIsNoProof(t *testing.T) {
	inCluster(t, 2, func(c *cluster) {
		c.start()
		c.complain(facts.MountFailed, refOf("forged"))
		c.run(time.Hour)
		c.want("", "old")
		c.wantDetoured(2)
	})
}

func TestWeakSymptomsLeaveRequestsForProof(t *testing.T) {
	inCluster(t, 1, func(c *cluster) {
		c.start()
		for _, name := range []string{"a", "b", "c"} {
			c.complain(facts.MountFailed, refOf(name))
			c.run(time.Minute)
		}
		c.stall()
		c.create("new")
		c.run(20 * time.Second)
		c.want("", "new", "old")
		c.wantDetoured(maxFailoverRequests)
	})
}

func TestAListThatIsOlderIsNotTaken(t *testing.T) {
	inCluster(t, 2, func(c *cluster) {
		c.create("new")
		c.freeze(1)
		c.change(watch.Deleted, "new")
		c.start()
		c.complain(facts.MountFailed, refOf("new"))
		c.run(time.Minute)
		c.want("", "old")
		c.wantDetoured(2)
	})
}

func TestOnlyADirectoryThatAppearsIsProof(t *testing.T) {
	inCluster(t, 1, func(c *cluster) {
		c.start()
		c.run(time.Minute)
		// The kubelet turns out to have another root, with a leftover.
		c.onNode.KubeletDir = t.TempDir()
		c.takeOn(refOf("old").UID)
		c.takeOn(refOf("orphan").UID)
		c.run(2 * failAfter)
		c.want("", "old")

		// It restarts, so that the same root has another path, and takes on a pod meanwhile.
		c.freeze(0)
		c.create("new")
		root := c.onNode.KubeletDir
		c.onNode.KubeletDir = filepath.Join(t.TempDir(), "root")
		c.run(10 * time.Second)
		if err := os.Symlink(root, c.onNode.KubeletDir); err != nil {
			t.Fatal(err)
		}
		c.run(2 * failAfter)
		c.want(refOf("new").UID, "old")
	})
}
