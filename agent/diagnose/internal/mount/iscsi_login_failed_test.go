package mount_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestISCSILoginFailed(t *testing.T) {
	const notLoggedIn = "iscsiadm: Could not login to [iface: default, target: iqn.2020-01.example:db, portal: 10.0.0.5,3260]. iscsiadm: initiator reported error "
	const refused, timedOut = notLoggedIn + "(24 - iSCSI login failed due to authorization failure)", notLoggedIn + "(8 - connection timed out)"
	named := func(s *ruletest.Scene) { s.Setup.Initiator = "iqn.2020-01.example:n1" }
	fails := func(source facts.VolumeSource, text string) func(*ruletest.Scene) {
		return ruletest.With(ruletest.FailsToMount(source, "kubernetes.io/iscsi", text), named)
	}
	running := func(portal string, unanswered bool) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			s.WaitingFor("a", ruletest.LUN)
			named(s)
			s.Setup.Commands = []facts.SetupCommand{{Started: ruletest.At(4), Source: facts.VolumeSource{Protocol: facts.ISCSI, Portals: []string{portal}}, Unanswered: unanswered}}
		}
	}
	withCHAP := ruletest.LUN
	withCHAP.Secret = ruletest.Object(facts.Secrets, "chap")
	names := func(which string) []string {
		return []string{"portal 10.0.0.5:3260 " + which, ruletest.LUN.Target, "iqn.2020-01.example:n1"}
	}
	raised := ruletest.Lines("condition ISCSILoginFailed since 0 a")
	ruletest.Run(t, []ruletest.Example{
		{Name: "refused", Build: fails(ruletest.LUN, refused), Now: 120, Want: raised, Contains: names("refuses")},
		{Name: "a driver that keeps its source to itself", Build: fails(facts.VolumeSource{}, timedOut), Now: 120, Want: raised, Contains: names("is unreachable")},
		{Name: "not offered", Build: fails(ruletest.LUN, "iscsi: failed to attach disk: Error: iscsiadm: No records found"), Now: 120, Want: raised, Contains: names("refuses")},
		{Name: "a tenant's password", Build: fails(withCHAP, refused), Now: 120, Want: ruletest.Lines("pod-event ISCSILoginFailed since 0 a"), Contains: []string{"Secret shop/chap"}},
		{
			Name: "or what may be one", Build: ruletest.With(fails(withCHAP, refused), func(s *ruletest.Scene) { s.Storage.Volumes = nil }), Now: 120,
			Want: ruletest.Lines("event ISCSILoginFailed since 0 a"),
		},
		{Name: "is not why a portal is down", Build: fails(withCHAP, timedOut), Now: 120, Want: raised},
		{Name: "a login may be slow", Build: running("10.0.0.5:3260", true), Now: 13},
		{Name: "before any error", Build: running("10.0.0.5:3260", true), Now: 14, Want: ruletest.Lines("event ISCSILoginFailed since 4 a"), Contains: names("is unreachable")},
		{Name: "a portal that only takes the connection", Build: running("10.0.0.5:3260", false), Now: 14, Want: ruletest.Lines("event ISCSILoginFailed since 4 a"), Contains: names("does not answer")},
		{Name: "another volume's portal", Build: running("10.0.0.6:3260", true), Now: 20},
	})
	ruletest.WantAnalyzed(t, `UnmountDevice failed for volume "pv-1" : iscsiadm: Could not logout of [sid: 1]. iscsiadm: initiator reported error (8 - connection timed out)`, "VolumeUnmountStuck")
	cut := "iscsiadm: Could not login to [iface: default, target: iqn.2020-01.example:d ... .0.0.5,3260] (24 - iSCSI login failed due to authorization failure)"
	ruletest.WantAnalyzed(t, ruletest.AsEvent(cut), "ISCSILoginFailed", "the iSCSI portal refuses", "to the target")
	ruletest.WantAnalyzed(t, ruletest.AsEvent(refused), "ISCSILoginFailed", "portal 10.0.0.5:3260 refuses", ruletest.LUN.Target)
	ruletest.WantAnalyzed(t, ruletest.AsEvent("iscsi: failed to sendtargets to portal [2001:db8::5]:3260 output: iscsiadm: connect to 2001:db8::5 timed out"),
		"ISCSILoginFailed", "portal [2001:db8::5]:3260 is unreachable")
}
