package diagnose

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func configReady(s *scene) {
	s.Mounts.Progress[ref("a").UID] = facts.PodProgress{ConfigMaps: []string{"config"}}
}

func TestVolumeClaimNotReady(t *testing.T) {
	unboundUntil := func(last int) func(*scene) {
		return func(s *scene) {
			s.pod("a")
			s.log(facts.Signal{Kind: facts.VolumeLookupFailed, Cause: facts.ClaimNotReady, Claim: facts.ClaimUnbound, Pod: ref("a"), Volume: "data"}, 0, last)
		}
	}
	seenBoundAt := func(seconds int) func(*scene) {
		return func(s *scene) {
			unboundUntil(26)(s)
			s.Storage.Volumes = []facts.BoundVolume{{PodUID: ref("a").UID, Claim: "db", ClaimSeen: at(seconds), Name: "pv-a"}}
		}
	}
	told := lines("pod-event VolumeClaimNotReady since 0 a")
	run(t, []example{
		{name: "being provisioned", build: unboundUntil(15), now: 19},
		{name: "unbound", build: unboundUntil(15), now: 20, want: told, says: []string{"claim db, of its volume data, is not bound", "describe pvc --namespace shop db"}},
		{name: "bound just after the one lookup", build: unboundUntil(0), now: 20},
		{name: "the last lookup is not new", build: unboundUntil(12), now: 20},
		{name: "between two lookups", build: unboundUntil(26), now: 40, want: told},
		{name: "the kubelet has fallen silent", build: unboundUntil(26), now: 50},
		{name: "seen to be bound since", build: seenBoundAt(30), now: 31},
		{name: "deleted since it was seen bound", build: seenBoundAt(10), now: 31, want: told},
	})
}

func TestVolumeSourceMissing(t *testing.T) {
	lacking := func(object facts.Object, key string, pods ...string) func(*scene) {
		return func(s *scene) {
			for _, pod := range pods {
				s.pod(pod)
				failure := configFailed(pod, facts.SourceMissing)
				failure.Object, failure.Key = object, key
				s.log(failure, 0, 16)
			}
		}
	}
	settings := facts.Object{Resource: facts.ConfigMaps, Name: "settings"}
	missing, told := lacking(settings, "", "a"), lines("pod-event VolumeSourceMissing since 0 a")
	run(t, []example{
		{name: "applied a moment after the pod", build: missing, now: 19},
		{name: "never a condition", build: missing, now: 200, want: told, says: []string{"names ConfigMap settings, which does not exist"}},
		{name: "a key", build: lacking(facts.Object{Resource: facts.ConfigMaps}, "app.ini", "a"), now: 20, want: told, says: []string{"the key app.ini, which ConfigMap settings does not have"}},
		{name: "replicas", build: lacking(settings, "", "a", "b"), now: 200, want: lines("pod-event VolumeSourceMissing since 0 a b")},
		{name: "created since", now: 200, build: func(s *scene) { missing(s); configReady(s) }},
	})
}

func TestVolumeSourceSyncTimeout(t *testing.T) {
	unsynced := func(s *scene) {
		s.pod("a")
		s.log(facts.Signal{Kind: facts.ReflectorFailed, Object: configMap, Error: "too many requests"}, 0, 100)
		s.log(configFailed("a", facts.CacheNotSynced), 0, 70)
	}
	run(t, []example{
		{name: "one miss", now: 120, build: func(s *scene) { s.pod("a"); s.log(configFailed("a", facts.CacheNotSynced), 1, 1) }},
		{name: "again and again", build: unsynced, now: 120, want: lines("condition VolumeSourceSyncTimeout since 0 a"), says: []string{"Evidence: too many requests"}},
		{name: "left behind by an outage", now: 120, build: func(s *scene) { unsynced(s); s.APIPath.Recovered = at(80) }},
		{name: "a name that a tenant made up", now: 120, want: lines("pod-event VolumeSourceSyncTimeout since 0 a"), says: []string{"mend that name"}, build: func(s *scene) {
			unsynced(s)
			misnamed := object(facts.ConfigMaps, "no,such\nname")
			s.Pods.Items[0].Volumes[1].Needs = []facts.Object{misnamed}
			s.log(facts.Signal{Kind: facts.ReflectorFailed, Cause: facts.Forbidden, User: "system:node:n1", Object: misnamed}, 0, 100)
			s.Log.Series[len(s.Log.Series)-1].Count = 9
		}},
		{name: "synced since", now: 120, build: func(s *scene) { unsynced(s); configReady(s) }},
	})
}

func TestVolumeOwnershipSlow(t *testing.T) {
	warned := func(s *scene) {
		s.pod("a")
		s.mount("a", "pv-a", facts.DeviceNumber{})
		s.log(facts.Signal{Kind: facts.OwnershipSlow, Pod: ref("a"), Volume: "pv-a"}, 2, 2)
	}
	run(t, []example{
		{name: "1.17 warns on every mount", build: warned, now: 20},
		{name: "and then pulls an image", now: 90, build: func(s *scene) { warned(s); s.Mounts.Progress[ref("a").UID] = facts.PodProgress{Sandbox: true} }},
		{name: "or waits for another volume", now: 90, build: func(s *scene) {
			warned(s)
			s.Pods.Items[0].Volumes = append(s.Pods.Items[0].Volumes, facts.Volume{Name: "logs", Claim: "logs"})
		}},
		{
			name: "slow", now: 130, want: lines("pod-event VolumeOwnershipSlow since 0 a"), says: []string{"OnRootMismatch"},
			build: func(s *scene) { warned(s); s.log(timedOut("a", "data"), 123, 123) },
		},
	})
}
