package diagnose

import (
	"fmt"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func (s *scene) rbd(stillSince time.Time) *facts.RBDDevice {
	id := len(s.RBD.Devices)
	s.RBD.Devices = append(s.RBD.Devices, facts.RBDDevice{
		Name: fmt.Sprint("rbd", id), Device: facts.DeviceNumber{Major: 254, Minor: 16 * id},
		Pool: "kube", Namespace: "team", Image: fmt.Sprint("img", id), InFlight: 4, StillSince: stillSince,
		Use: facts.RBDUse{Origin: facts.FromClaim},
	})
	return &s.RBD.Devices[id]
}

func TestRBDIOStalled(t *testing.T) {
	stalled := func(s *scene) { s.pod("a").Stage = facts.PodStarted; s.mount("a", "pv-a", s.rbd(start).Device) }
	unseen := func(s *scene) { s.rbd(start).Use.Origin = facts.OriginUnseen }
	run(t, []example{
		{name: "busy", now: 600, build: func(s *scene) { s.rbd(time.Time{}) }},
		{name: "a pause", build: stalled, now: 14},
		{name: "15 s", build: stalled, now: 15, want: lines("event RBDIOStalled since 0 a"), says: []string{"kube/team/img0 (/dev/rbd0, volume pv-a)", "pod shop/a"}},
		{name: "an OSD's restart", build: stalled, now: 119, want: lines("event RBDIOStalled since 0 a")},
		{name: "2 minutes", build: stalled, now: 120, want: lines("condition RBDIOStalled since 0 a")},
		{name: "no pod", now: 120, want: lines("condition RBDIOStalled since 0"), build: func(s *scene) { s.rbd(start) }},
		{
			name: "one finding for all, through encryption too", now: 120, want: lines("condition RBDIOStalled since 0 a b"), says: []string{"img0", "img1"},
			build: func(s *scene) {
				stalled(s)
				luks := facts.DeviceNumber{Major: 253}
				s.rbd(at(30)).Holders = []facts.DeviceNumber{luks}
				s.pod("b").Stage = facts.PodLeaving
				s.mount("b", "pv-b", luks)
			},
		},
		{
			name: "an inline volume is the tenant's", now: 120, want: lines("pod-event RBDIOStalled since 0 a"),
			build: func(s *scene) { stalled(s); s.Mounts.Volumes[0].Name = "config" },
		},
		{name: "and stays so when its pod is gone", now: 120, want: lines("pod-event RBDIOStalled since 0"), build: func(s *scene) { s.rbd(start).Use.Origin = facts.FromPodSpec }},
		{name: "it may be inline", now: 120, want: lines("event RBDIOStalled since 0"), build: unseen},
		{name: "not where no kubelet has the plugin", now: 120, want: lines("condition RBDIOStalled since 0"), build: func(s *scene) { unseen(s); s.Node.ServerMinor = 34 }},
		{name: "nor in a claim's cluster", now: 120, want: lines("condition RBDIOStalled since 0"), build: func(s *scene) { unseen(s); s.onRBD("a") }},
		{name: "a claim in another cluster", now: 120, want: lines("event RBDIOStalled since 0"), build: func(s *scene) { unseen(s); s.onRBD("a").Cluster = "other" }},
		{name: "the driver's call that hangs on it is no second finding", now: 130, want: lines("condition RBDIOStalled since 0 a"), build: func(s *scene) {
			unseen(s)
			s.mapFails("a", "rpc error: code = DeadlineExceeded", 120)
			s.Log.Series[0].Cause = facts.CallTimedOut
			s.Storage.Volumes = []facts.BoundVolume{{PodUID: ref("a").UID, Name: "pv-a", ID: "kube/img0"}}
		}},
	})
}

// onRBD adds a running pod with a claim on a new, healthy device.
func (s *scene) onRBD(pod string) *facts.RBDDevice {
	device := s.rbd(time.Time{})
	s.pod(pod).Stage = facts.PodStarted
	s.mount(pod, "pv-"+pod, device.Device)
	return device
}

// mapFails adds a pod whose volume ceph-csi has failed to stage from 0 s until last.
func (s *scene) mapFails(pod, text string, last int) {
	s.pod(pod)
	s.log(facts.Signal{
		Kind: facts.MountFailed, Pod: facts.PodRef{UID: ref(pod).UID}, Volume: "pv-" + pod, Driver: "rbd.csi.ceph.com", Step: "MountVolume.MountDevice", Error: text,
	}, 0, last)
}

func mapError(output string) string {
	return "rpc error: code = Internal desc = rbd: map failed with error an error (exit status 1) occurred while running rbd, rbd error output: " + output
}

func TestRBDIOStalledNamesTheOSD(t *testing.T) {
	waiting := func(osds ...facts.OSD) func(*scene) {
		return func(s *scene) { device := s.onRBD("a"); device.StillSince, device.WaitsFor = start, osds }
	}
	want := lines("event RBDIOStalled since 0 a")
	run(t, []example{
		{name: "frozen", build: waiting(facts.OSD{ID: 3, Address: "10.0.0.3:6801"}), now: 15, want: want, says: []string{"wait for osd.3 at 10.0.0.3:6801."}},
		{name: "down", build: waiting(facts.OSD{ID: facts.NoOSD}), now: 15, want: want, says: []string{"no OSD up"}},
	})
}

func TestRBDClientBlocklisted(t *testing.T) {
	refuse := func(device *facts.RBDDevice) {
		device.ClientAddress, device.Blocklisting = "10.0.0.9:0/77", facts.Blocklisting{Since: start, Evidence: "rbd: rbd0: write result -108"}
	}
	fenced := func(s *scene) { refuse(s.onRBD("a")) }
	run(t, []example{
		{
			name: "at once", build: fenced, want: lines("condition RBDClientBlocklisted since 0 a"),
			says: []string{"kube/team/img0 (/dev/rbd0, volume pv-a)", "pod shop/a", "10.0.0.9:0/77", "result -108"},
		},
		{name: "its filesystem's stop is no second finding", want: lines("condition RBDClientBlocklisted since 0 a"), build: func(s *scene) {
			fenced(s)
			device := s.RBD.Devices[0].Device
			s.Mounts.Filesystems = []facts.Filesystem{{Device: device, EmergencyReadOnly: true}}
			s.watched().Disks = []facts.Disk{{Device: device, Name: "rbd0", RefusesSince: start}}
		}},
		{name: "I/O works again", build: func(s *scene) { s.onRBD("a") }, now: 60},
		{name: "unmounted", build: func(s *scene) { fenced(s); s.Mounts.Volumes = nil }, now: 60},
		{name: "not a pod's", build: func(s *scene) { refuse(s.rbd(time.Time{})) }, now: 600},
		{name: "inline", build: func(s *scene) { fenced(s); s.Mounts.Volumes[0].Name = "config" }, want: lines("pod-event RBDClientBlocklisted since 0 a")},
		{
			name: "raw block", build: func(s *scene) { fenced(s); s.Mounts.Volumes[0].Kind = facts.Block },
			want: lines("condition RBDClientBlocklisted since 0 a"),
		},
		{
			name: "one finding, with the maps that share the client", now: 30, want: lines("condition RBDClientBlocklisted since 0 a b c"),
			build: func(s *scene) {
				fenced(s)
				refuse(s.onRBD("b"))
				s.mapFails("c", mapError("rbd: map failed: (108) Cannot send after transport endpoint shutdown"), 20)
			},
		},
	})
}

func TestCephUnreachable(t *testing.T) {
	outage := func(s *scene, since, last int, lost bool) {
		s.RBD.Monitors = facts.MonitorOutage{Since: at(since), Last: at(last), Addresses: []string{"10.0.0.1:6789"}, SessionLost: lost, Evidence: "libceph: mon0"}
	}
	cutOff := func(s *scene) { s.onRBD("a").StillSince = start; outage(s, 30, 30, true) }
	timedOut := mapError("rbd: map failed: (110) Connection timed out")
	run(t, []example{
		{name: "I/O goes on", build: func(s *scene) { s.onRBD("a"); outage(s, 0, 0, true) }, now: 600},
		{name: "a monitor fails over during a stall", build: cutOff, now: 44, want: lines("event RBDIOStalled since 0 a")},
		{name: "one cause", build: cutOff, now: 45, want: lines("event CephUnreachable since 30 a"), says: []string{"monitor at 10.0.0.1:6789", "/dev/rbd0", "pod shop/a"}},
		{name: "2 minutes", build: cutOff, now: 150, want: lines("condition CephUnreachable since 30 a")},
		{name: "a session again", build: func(s *scene) { s.onRBD("a") }, now: 150},
		{name: "inline", build: func(s *scene) { cutOff(s); s.Mounts.Volumes[0].Name = "config" }, now: 150, want: lines("pod-event CephUnreachable since 30 a")},
		{
			name: "inline, while the client hunts", now: 600, want: lines("pod-event RBDIOStalled since 0 a"),
			build: func(s *scene) { cutOff(s); outage(s, 599, 599, true); s.Mounts.Volumes[0].Name = "config" },
		},
		{
			name: "another map's monitor is not this stall's", now: 60, want: lines("event RBDIOStalled since 0 a"),
			build: func(s *scene) { cutOff(s); outage(s, 0, 60, false) },
		},
		{
			name: "a map times out", now: 120, want: lines("condition CephUnreachable since 0 a"),
			build: func(s *scene) { s.mapFails("a", timedOut, 100); outage(s, 0, 100, false) },
		},
		{
			name: "the driver's call times out", now: 120, want: lines("condition CephUnreachable since 0 a"),
			build: func(s *scene) {
				s.mapFails("a", "rpc error: code = DeadlineExceeded desc = context deadline exceeded", 100)
				outage(s, 0, 100, false)
			},
		},
		{
			name: "old lines", now: 120, want: lines("condition RBDMapFailed since 0 a"),
			build: func(s *scene) { s.mapFails("a", timedOut, 100); outage(s, -900, -800, false) },
		},
	})
}

func TestRBDMapFailed(t *testing.T) {
	var examples []example
	for text, says := range map[string]string{
		mapError("rbd: sysfs write failed RBD image feature set mismatch. rbd: map failed: (6) No such device or address"): "lacks a feature",
		"rpc error: code = Internal desc = unsupported krbd Feature":                                                       "lacks a feature",
		mapError("rbd: sysfs write failed rbd: map failed: (13) Permission denied"):                                        "rejects the credentials",
		"rbd: map failed exit status 1, rbd output: rbd: map failed: (1) Operation not permitted":                          "rejects the credentials",
		mapError("rbd: map failed: (110) Connection timed out"):                                                            "does not answer in time",
		mapError("rbd: map failed: (108) Cannot send after transport endpoint shutdown"):                                   "has blocklisted",
		mapError("rbd: failed to load rbd kernel module (1) rbd: map failed: (2) No such file or directory"):               "no rbd module",
		mapError("rbd: map failed: (2) No such file or directory"):                                                         "does not exist",
		"rbd: map failed exit status 13, rbd output: rbd: couldn't connect to the cluster!":                                "rejects the credentials",
		mapError("rbd: map failed: (22) Invalid argument"):                                                                 "refuses it",
	} {
		examples = append(examples, example{
			name: says, build: func(s *scene) { s.mapFails("a", text, 100) }, now: 120,
			want: lines("condition RBDMapFailed since 0 a"), says: []string{says, "volume pv-a", "pod shop/a"},
		})
	}
	denied := func(s *scene) { s.mapFails("a", mapError("rbd: map failed: (13) Permission denied"), 10) }
	run(t, append(examples, []example{
		{name: "a first failure", build: denied, now: 14},
		{name: "it hides the pod's later stages", now: 120, want: lines("condition RBDMapFailed since 0 a"), build: func(s *scene) {
			denied(s)
			s.log(facts.Signal{Kind: facts.MountFailed, Cause: facts.DriverSocketDead, Pod: ref("a"), Volume: "pv-b"}, 0, 100)
			s.Storage.Volumes = []facts.BoundVolume{{PodUID: ref("a").UID, Name: "pv-c", Attachment: facts.Attachment{State: facts.AttachUntouched}}}
		}},
		{name: "mounted", build: func(s *scene) { denied(s); s.mount("a", "pv-a", facts.DeviceNumber{Major: 254}) }, now: 60},
		{name: "the pod is gone", build: func(s *scene) { denied(s); s.Pods.Items = nil }, now: 60},
		{name: "inline", build: func(s *scene) { denied(s); s.Log.Series[0].Volume = "config" }, now: 120, want: lines("pod-event RBDMapFailed since 0 a")},
		{
			name: "the image is named", now: 15, want: lines("event RBDMapFailed since 0 a"), says: []string{"image kube/db (volume pv-a)"},
			build: func(s *scene) {
				denied(s)
				s.Storage.Volumes = []facts.BoundVolume{{PodUID: ref("a").UID, Name: "pv-a", ID: "kube/db"}}
			},
		},
		{
			name: "one finding for each cause", now: 15, want: lines("event RBDMapFailed since 0 a b", "event RBDMapFailed since 0 c"),
			build: func(s *scene) {
				denied(s)
				s.mapFails("b", mapError("rbd: map failed: (1) Operation not permitted"), 10)
				s.mapFails("c", mapError("rbd: map failed: (110) Connection timed out"), 10)
			},
		},
	}...))
}

func TestRBDImageInUse(t *testing.T) {
	watched := func(s *scene) {
		s.mapFails("a", "rpc error: code = Internal desc = rbd image kube/team/img0 is still being used", 0)
	}
	run(t, []example{
		{name: "a failover", build: watched, now: 119, want: lines("event RBDImageInUse since 0 a"), says: []string{"another client", "kube/team/img0 (volume pv-a)"}},
		{name: "2 minutes", build: watched, now: 120, want: lines("condition RBDImageInUse since 0 a")},
		{name: "by this node", build: func(s *scene) { watched(s); s.rbd(time.Time{}) }, want: lines("event RBDImageInUse since 0 a"), says: []string{"/dev/rbd0", "this node has mapped"}},
		{name: "mounted", build: func(s *scene) { watched(s); s.mount("a", "pv-a", facts.DeviceNumber{Major: 254}) }, now: 120},
		{name: "an earlier pod's error", build: func(s *scene) { watched(s); s.Pods.Items[0].Admitted = at(110) }, now: 120},
		{name: "inline", build: func(s *scene) { watched(s); s.Log.Series[0].Volume = "config" }, now: 120, want: lines("pod-event RBDImageInUse since 0 a")},
	})
}

func TestRBDMappedTwice(t *testing.T) {
	twice := func(change func(*scene, *facts.RBDDevice)) func(*scene) {
		return func(s *scene) {
			s.onRBD("a").Appeared = at(-600)
			second := s.rbd(time.Time{})
			second.Image, second.Appeared = "img0", start
			second.Use = facts.RBDUse{ByKubelet: true, UnmountedSince: start}
			change(s, second)
		}
	}
	plain := twice(func(*scene, *facts.RBDDevice) {})
	other := func(change func(*facts.RBDDevice)) func(*scene) {
		return twice(func(_ *scene, d *facts.RBDDevice) { d.Use = facts.RBDUse{}; change(d) })
	}
	run(t, []example{
		{name: "a moment", build: plain, now: 14},
		{name: "15 s", build: plain, now: 15, want: lines("event RBDMappedTwice since 0 a"), says: []string{"kube/team/img0 (volume pv-a)", "/dev/rbd0 and /dev/rbd1"}},
		{name: "not a leak as well", build: plain, now: 120, want: lines("condition RBDMappedTwice since 0 a")},
		{name: "unmapped", build: twice(func(s *scene, _ *facts.RBDDevice) { s.RBD.Devices = s.RBD.Devices[:1] }), now: 120},
		{name: "read-only", build: other(func(d *facts.RBDDevice) { d.ReadOnly = true }), now: 120},
		{name: "another namespace", build: other(func(d *facts.RBDDevice) { d.Namespace = "" }), now: 120},
		{name: "another cluster", build: other(func(d *facts.RBDDevice) { d.Cluster = "other" }), now: 120},
		{name: "no pod writes", build: twice(func(s *scene, d *facts.RBDDevice) { d.Use, s.Mounts.Volumes[0].ReadOnly = facts.RBDUse{}, true }), now: 120},
		{name: "an administrator's", build: twice(func(s *scene, d *facts.RBDDevice) { d.Use, s.Mounts.Volumes = facts.RBDUse{}, nil }), now: 120},
		{
			name: "a tenant's second map", now: 120, want: lines("pod-event RBDMappedTwice since 0 a b"),
			build: twice(func(s *scene, d *facts.RBDDevice) {
				s.pod("b").Stage = facts.PodStarted
				s.mount("b", "config", d.Device)
			}),
		},
	})
}
