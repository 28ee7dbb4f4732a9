package diagnose_test

import (
	"net/netip"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestTheAddressByWhichCephKnowsTheNode(t *testing.T) {
	device := func(origin facts.RBDOrigin, client string) facts.RBDDevice {
		return facts.RBDDevice{ClientAddress: client, Use: facts.RBDUse{Origin: origin}}
	}
	claimed := func(client string) facts.RBDDevice { return device(facts.FromClaim, client) }
	for name, test := range map[string]struct {
		devices []facts.RBDDevice
		want    string
	}{
		"no image":           {},
		"two clients":        {[]facts.RBDDevice{claimed("192.0.2.2:0/2565563786"), claimed("192.0.2.2:0/7")}, "192.0.2.2"},
		"IPv6":               {[]facts.RBDDevice{claimed("[2001:db8::7]:0/41")}, "2001:db8::7"},
		"two networks":       {[]facts.RBDDevice{claimed("192.0.2.2:0/1"), claimed("198.51.100.2:0/2")}, ""},
		"before Linux 4.9":   {[]facts.RBDDevice{claimed("")}, ""},
		"not yet learned":    {[]facts.RBDDevice{claimed("0.0.0.0:0/1")}, ""},
		"a tenant's monitor": {[]facts.RBDDevice{device(facts.FromPodSpec, "192.0.2.9:0/1"), device(facts.OriginUnseen, "192.0.2.9:0/1")}, ""},
	} {
		s := ruletest.NewScene()
		s.RBD.Devices = test.devices
		diagnosis := diagnose.Diagnose(&s.Snapshot, ruletest.Start)
		want, _ := netip.ParseAddr(test.want)
		if got := diagnose.CephAddressIn("nodesleuth sees no problem" + diagnosis.Remark(rule.RBDProblem)); got != want || diagnosis.Remark(rule.VolumeMountProblem) != "" {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}
