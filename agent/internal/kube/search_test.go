package kube

import (
	"errors"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestAMissingPermissionIsNoFaultOfTheRoute(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		f.start()
		for _, s := range f.servers {
			s.set(state{failing: http.StatusForbidden})
		}
		for range 60 {
			if err := f.patch(t.Context()); !apierrors.IsForbidden(err) {
				t.Fatalf("got %v, want the apiserver's own error", err)
			}
			time.Sleep(10 * time.Second)
		}
		if got := f.endpoint.seen(); len(got) > 4 || f.logs.Len() != 0 { // Two for the refusals, and two for the writes.
			t.Errorf("in 10 minutes another route saw %q, and the log has %v", got, f.logs.All())
		}
	})
}

func TestWithoutEtcdSearchesAreFew(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		f.start()
		for _, s := range f.servers {
			s.set(state{failing: http.StatusInternalServerError})
		}
		if err := f.patch(t.Context()); !errors.Is(err, ErrNoRoute) {
			t.Errorf("got %v", err)
		}
		time.Sleep(time.Hour)
		if got := slices.Concat(f.balancer.seen(), f.service.seen(), f.kubelet.seen(), f.endpoint.seen()); len(got) > int(time.Hour/pausePerRead) {
			t.Errorf("an hour took %d requests", len(got))
		}
		f.endpoint.set(state{})
		time.Sleep(time.Minute)
		f.wantPatchAt(f.endpoint)

		// The usual route is not taken again for its version.
		time.Sleep(3 * returnAfter)
		before := len(f.balancer.seen())
		if f.wantPatchAt(f.endpoint); len(f.balancer.seen()) != before {
			t.Error("the patch went by the usual route first")
		}
	})
}

func TestADetourLeavesTheOtherRequestsAlone(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		f.start()
		detour := addresses.Detours()[0]
		defer detour.Close()
		must(t, f.patch(detour.Carry(t.Context())))
		f.wantPatchAt(f.balancer)

		silence(f.endpoint)
		// client-go would give an empty watch and no error for a timeout.
		if _, err := f.client.Get().Resource("pods").Param("watch", "true").MaxRetries(0).Watch(detour.Carry(t.Context())); !errors.Is(err, errDetour) {
			t.Errorf("got %v", err)
		}
		if got := f.endpoint.seen(); !slices.Equal(got, []string{patched}) || len(f.balancer.seen()) != 1 {
			t.Errorf("the endpoint saw %q, and the usual route %q", got, f.balancer.seen())
		}
	})
}

func TestARouteThatTakesNoWritesIsLeft(t *testing.T) {
	for _, status := range []int{http.StatusMethodNotAllowed, http.StatusInternalServerError} {
		inBubble(t, func(t *testing.T, f *fixture) {
			f.start()
			f.balancer.set(state{failingWrites: status})
			for began := time.Now(); f.patch(t.Context()) != nil; time.Sleep(10 * time.Second) {
				if time.Since(began) > 2*maxWriteFailure {
					t.Fatal("it still fails")
				}
			}
			f.wantPatchAt(f.endpoint)

			// When every route fails them, it does not go from one to the next.
			for _, s := range f.servers {
				s.set(state{failingWrites: status})
			}
			before := f.logs.Len()
			for range 360 {
				_ = f.patch(t.Context())
				time.Sleep(10 * time.Second)
			}
			if moves := f.logs.Len() - before; moves > 2*int(time.Hour/searchGap) {
				t.Errorf("it moved %d times in an hour", moves)
			}
		})
	}
}

// An agent that is starting takes a refusal of its Node for a fault in its configuration, and exits.
func TestEveryRefusedRequestWaitsForTheSearch(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		f.start()
		f.balancer.set(state{failing: http.StatusNotFound, delay: time.Second})
		var requests sync.WaitGroup
		for i := range time.Duration(4) {
			requests.Go(func() {
				time.Sleep(i * 600 * time.Millisecond)
				if err := f.patch(t.Context()); err != nil {
					t.Errorf("request %d got %v", i, err)
				}
			})
		}
		requests.Wait()
	})
}
