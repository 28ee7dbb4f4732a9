package hold_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/hold"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Each case spoils one fact about a volume that is released.
func TestOnlyProofReleasesAVolume(t *testing.T) {
	const inUse, unknown, released = "in use", "unknown", "released"
	broken := facts.Health{Failure: "it broke"}
	writer := facts.Holder{Hold: facts.OpenFile, Process: facts.Process{PID: 7, Name: "pg"}, Unit: "pg.service"}
	db := facts.Pod{PodRef: ruletest.Ref("db"), DirUID: "uid-db", State: facts.PodFinished, Volumes: []facts.Volume{{Name: "data", Claim: "db"}}}
	logs := func(signal facts.Signal, when int) func(*hold.Inquiry) {
		signal.Time = ruletest.At(when)
		return func(q *hold.Inquiry) { q.Snapshot.Log.Series = []facts.Series{{Signal: signal}} }
	}
	opened := func(openers facts.Openers) func(*hold.Inquiry) {
		return func(q *hold.Inquiry) { q.Search.Devices[0].Openers = openers }
	}
	related := func(openers facts.Openers, isDisk bool) func(*hold.Inquiry) {
		return func(q *hold.Inquiry) {
			q.Search.Related = []facts.RelatedDevice{{VolumeDevice: facts.VolumeDevice{Name: "sdc", Openers: openers}, IsDisk: isDisk}}
		}
	}
	for name, c := range map[string]struct {
		change        func(*hold.Inquiry)
		verdict, says string
	}{
		"idle":     {func(*hold.Inquiry) {}, released, "the volume is /dev/sdb"},
		"detached": {func(q *hold.Inquiry) { q.Search.Devices = nil }, released, "no device on this node"},
		"mounted": {func(q *hold.Inquiry) {
			q.Listed.Items, q.Search.Mounts = []facts.Pod{db}, []facts.VolumeMount{{PodDirUID: "uid-db"}, {Kind: facts.Staged}}
		}, inUse, "mounted for pod shop/db"},
		"raw":    {func(q *hold.Inquiry) { q.Search.Mounts = []facts.VolumeMount{{Kind: facts.Block, PodDirUID: "x"}} }, inUse, "raw device for the pod with UID x"},
		"staged": {func(q *hold.Inquiry) { q.Search.Mounts = []facts.VolumeMount{{Kind: facts.Staged, Path: "/s"}} }, inUse, "staged at /s"},
		"opened": {func(q *hold.Inquiry) { q.Search.Users.Holders = []facts.Holder{writer} }, inUse, `"pg" (pid 7, pg.service)`},
		"mapped": {func(q *hold.Inquiry) { q.Search.Devices[0].Mapping = "its image a/b" }, inUse, "maps its image a/b"},
		"live": {func(q *hold.Inquiry) {
			q.Search.Devices[0].Filesystem, q.Search.Users.Detached = "xfs", []facts.Holder{writer}
		}, inUse, `may be held by an open file of "pg"`},
		"another volume's lazy unmount": {func(q *hold.Inquiry) { q.Search.Users.Detached = []facts.Holder{writer} }, released, ""},
		"swap":                          {opened(facts.Claimed), inUse, "/dev/sdb is open exclusively"},
		"an unseen opener":              {opened(facts.KeptOpen), inUse, "/dev/sdb is open, by"},
		"opened in passing":             {opened(facts.BrieflyOpen), unknown, "was open during"},
		"no count":                      {opened(facts.Uncounted), unknown, "only the kernel knows"},
		"a busy disk with its WWID":     {related(facts.Claimed, false), unknown, "/dev/sdc, which has the volume's WWID"},
		"an idle disk with its WWID":    {related(facts.NoOpener, false), released, ""},
		"a part of a busy disk":         {related(facts.KeptOpen, true), unknown, "/dev/sdc, which is the disk"},
		"a client with no device":       {func(q *hold.Inquiry) { q.Search.Devices, q.Search.Users.Clients = nil, []facts.Holder{writer} }, unknown, `"pg" (pid 7, pg.service) has a client library`},
		"never seen":                    {func(q *hold.Inquiry) { q.Search = facts.VolumeSearch{} }, unknown, "does not know which device"},
		"unproven device":               {func(q *hold.Inquiry) { q.Search.Identified = false }, unknown, "cannot prove"},
		"lost device":                   {func(q *hold.Inquiry) { q.Search = facts.VolumeSearch{Gone: []string{"vdb"}} }, unknown, "was /dev/vdb"},
		"network filesystem":            {func(q *hold.Inquiry) { q.Search.Identified, q.Search.Devices = false, nil }, unknown, "no device of its own"},
		"in flight":                     {func(q *hold.Inquiry) { q.Search.Devices[0].InFlight = 1 }, unknown, "in flight"},
		"active":                        {func(q *hold.Inquiry) { q.Search.Devices[0].Active = true }, unknown, "did I/O"},
		"partial":                       {func(q *hold.Inquiry) { q.Search.Users.Partial = true }, unknown, "could not be searched"},
		"gap":                           {func(q *hold.Inquiry) { q.Search.Gaps = []string{"no time"} }, unknown, "no time"},
		"directory":                     {func(q *hold.Inquiry) { q.Search.Directories = []string{"/d"} }, unknown, "/d is there"},
		"listed pod":                    {func(q *hold.Inquiry) { q.Listed.Items = []facts.Pod{db} }, unknown, "names its claim"},
		"watched pod":                   {func(q *hold.Inquiry) { q.Snapshot.Pods.Items = []facts.Pod{db} }, unknown, "names its claim"},
		"no claim given": {func(q *hold.Inquiry) {
			q.Volume.Claim, q.Listed.Items = "", []facts.Pod{{Volumes: db.Volumes}}
		}, unknown, "claim was not given"},
		"unmount fails":        {logs(facts.Signal{Kind: facts.UnmountFailed, Error: `(UniqueName: "csi/d^vol-1")`}, 50), unknown, "may be retried"},
		"another's unmount":    {logs(facts.Signal{Kind: facts.UnmountFailed, Error: `(UniqueName: "csi/d^vol-10")`}, 50), released, ""},
		"unmount failed once":  {logs(facts.Signal{Kind: facts.UnmountFailed, Volume: "pv"}, -300), released, ""},
		"mount fails":          {logs(facts.Signal{Kind: facts.MountFailed, Volume: "pv"}, 50), unknown, "may be retried"},
		"mount failed earlier": {logs(facts.Signal{Kind: facts.MountFailed, Volume: "pv"}, 5), released, ""},
		"no list":              {func(q *hold.Inquiry) { q.ListHealth = broken }, unknown, "fresh list"},
		"no watch":             {func(q *hold.Inquiry) { q.Snapshot.Health[facts.PodsProbe] = facts.Health{} }, unknown, "no answer yet"},
		"stale watch":          {func(q *hold.Inquiry) { q.StalePods = true }, unknown, "is broken"},
		"no log":               {func(q *hold.Inquiry) { q.Snapshot.Health[facts.KubeletLogProbe] = broken }, unknown, "it broke"},
		"no mounts":            {func(q *hold.Inquiry) { q.Snapshot.Health[facts.MountsProbe] = broken }, unknown, "it broke"},
		"no sysfs":             {func(q *hold.Inquiry) { q.Snapshot.Health[facts.RBDProbe] = broken }, unknown, "it broke"},
		"no kubelet":           {func(q *hold.Inquiry) { q.Snapshot.Runtime.KubeletStopped = true }, unknown, "not running"},
		"old look":             {func(q *hold.Inquiry) { q.Asked = ruletest.At(61) }, unknown, "has not read"},
	} {
		q := hold.Inquiry{
			Volume: facts.VolumeID{Name: "pv", Claim: "shop/db", Handle: "vol-1"}, Asked: ruletest.At(59), Observed: ruletest.At(60),
			Snapshot: &ruletest.NewScene().Snapshot, ListHealth: facts.Healthy(),
			Search: facts.VolumeSearch{Identified: true, Devices: []facts.VolumeDevice{{Name: "sdb", Openers: facts.NoOpener}}, Past: []facts.PastMount{{Last: ruletest.At(10)}}},
		}
		c.change(&q)
		got := q.Judge()
		told := strings.Join(slices.Concat(got.Uses, got.Unknowns, got.Release), " ")
		if (len(got.Uses) > 0) != (c.verdict == inUse) || (len(got.Release) > 0) != (c.verdict == released) || !strings.Contains(told, c.says) {
			t.Errorf("%s: want %s and %q, got %+v", name, c.verdict, c.says, got)
		}
	}
}
