package health_test

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestADiskWithNoPathLeft(t *testing.T) {
	path := func(name, state, portal string) facts.DiskPath {
		return facts.DiskPath{Name: name, State: state, Session: facts.ISCSISession{Name: "session1", Portal: portal, Target: "iqn.a", State: "FAILED"}}
	}
	cutOff := func(multipathMap string, paths ...facts.DiskPath) facts.Disk {
		return facts.Disk{CutOffSince: ruletest.Start, Paths: facts.DiskPaths{Map: multipathMap, Paths: paths}}
	}
	blocked, offline := cutOff("", path("sdb", "blocked", "p:3260")), cutOff("", path("sdb", "transport-offline", "p:3260"))
	queued := cutOff("mpatha", path("sdc", "transport-offline", "p:3260"), path("sdd", "transport-offline", "q:3260"))
	failing, oneDown := queued, queued
	failing.Kernel.IOErrors = facts.IOErrors{First: facts.KernelLine{Time: ruletest.At(6)}, Last: ruletest.At(7)}
	oneDown.CutOffSince, oneDown.Paths.Paths = time.Time{}, []facts.DiskPath{queued.Paths.Paths[0], {Name: "sdd", State: "running"}}
	ruletest.Run(t, []ruletest.Example{
		{Name: "a target restarts", Build: ruletest.OnDisk(blocked), Now: 14},
		{Name: "a session is lost", Build: ruletest.OnDisk(blocked), Now: 15, Want: ruletest.Lines("event MountHung since 0 a"), Contains: []string{"portal p:3260 is lost", "session1 to iqn.a is FAILED"}},
		{Name: "the kernel gives up on it", Build: ruletest.OnDisk(offline), Now: 120, Want: ruletest.Lines("condition VolumeIOError since 0 a"), Contains: []string{"portal p:3260 is lost"}},
		{Name: "a map queues", Build: ruletest.OnDisk(queued), Now: 120, Want: ruletest.Lines("condition MountHung since 0 a"), Contains: []string{"p:3260 and q:3260", "multipath -ll mpatha"}},
		{Name: "or fails", Build: ruletest.OnDisk(failing), Now: 60, Want: ruletest.Lines("event VolumeIOError since 0 a"), Contains: []string{"every path is down"}},
		{Name: "its devices are removed", Build: ruletest.OnDisk(cutOff("mpatha")), Now: 15, Want: ruletest.Lines("event MountHung since 0 a"), Contains: []string{"every path is down"}},
		{Name: "one path of two", Build: ruletest.OnDisk(oneDown), Now: 120},
	})
}
