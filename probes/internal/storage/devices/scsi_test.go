package devices

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// descriptor is one designator of page 0x83, in ASCII.
func descriptor(kind byte, text string) string {
	return string([]byte{2, kind, 0, byte(len(text))}) + text
}

func page83(descriptors ...string) string {
	all := strings.Join(descriptors, "")
	return "device/vpd_pg83=" + string([]byte{0, 0x83, 0, byte(len(all))}) + all
}

// lun makes an iSCSI disk with tgt's default WWID.
func (h *host) lun(name string, session int, target string) {
	h.disk(name, fmt.Sprint("diskseq=", session))
	dir := fmt.Sprintf("sys/devices/platform/host%d/session%[1]d", session)
	unit := fmt.Sprintf("%s/target%d:0:0/%[2]d:0:0:1", dir, session)
	h.file(fmt.Sprintf("sys/class/iscsi_session/session%d/targetname", session), target+"\n")
	h.file(unit+"/wwid", "naa.60000000000000000e00000000010001\n")
	h.file(unit+"/vpd_pg83", strings.TrimPrefix(page83(descriptor(t10VendorID, "IET     00010001\x00\x00")), "device/vpd_pg83="))
	h.must(os.Symlink(h.path(unit), h.path("sys/class/block/"+name+"/device")))
}

func TestOneWWIDIsNotOneDisk(t *testing.T) {
	for name, c := range map[string]struct {
		then func(*host)
		want string
	}{
		"another server's first LUN":        {func(h *host) { h.lun("sdc", 2, "iqn.b") }, "identified; sdb"},
		"the next target in the same place": {func(h *host) { h.lun("sdb", 2, "iqn.b") }, "identified; was sdb"},
		"a second session to the target":    {func(h *host) { h.lun("sdc", 2, "iqn.a") }, "identified; sdb; sdc"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHost(t)
				h.lun("sdb", 1, "iqn.a")
				h.use("sdb", facts.Volume{Name: "data", Claim: "db"})
				c.then(h)
				if got := summarize(h.search(facts.VolumeID{Name: "pv"})); got != c.want {
					t.Errorf("got %q, want %q", got, c.want)
				}
			})
		})
	}
}

func TestADesignatorIsFoundAmongOthersAndNeverInPart(t *testing.T) {
	const ofPort = 0x10
	random := rand.New(rand.NewPCG(8, 3))
	for range 2000 {
		var others []string
		for range random.IntN(5) {
			noise := make([]byte, random.IntN(40))
			for i := range noise {
				noise[i] = byte(random.Uint32())
			}
			others = append(others, descriptor([]byte{1, 2, 3, 8, ofPort}[random.IntN(5)], string(noise)))
		}
		name := fmt.Sprint("pvc-", random.Uint64())
		page := []byte(strings.Join(slices.Insert(others, random.IntN(len(others)+1), descriptor(vendorSpecific, name)), ""))
		if got := designator(page, vendorSpecific); got != name {
			t.Fatalf("%q: got %q", page, got)
		}
		cut := page[:random.IntN(len(page))]
		if got := designator(cut, vendorSpecific); got != "" && got != name {
			t.Fatalf("%q: got %q", cut, got)
		}
	}
}

func TestALUNIsFoundWithNoHistory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, id := newHost(t), facts.VolumeID{Name: "pv", Target: "iqn.A", LUN: "1"}
		h.lun("sdb", 1, "iqn.a")
		h.lun("sdc", 2, "iqn.b")
		if got := summarize(h.search(id)); got != "identified; sdb" {
			t.Errorf("got %q", got)
		}
		h.disk("dm-0", "dm/uuid=mpath-3600")
		if got := h.search(id).Gaps; len(got) != 1 || !strings.Contains(got[0], "/dev/dm-0 is a multipath map with no path left") {
			t.Errorf("beside a map that has lost its paths, got the gaps %q", got)
		}
	})
}
