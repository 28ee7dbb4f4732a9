package tcp

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
)

func TestUnansweredPeers(t *testing.T) {
	const tcpHeader = "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode\n"
	const rest = " 01:00000064 00000002     0        0 4242 2 0000000000000000 400 0 0 1 7\n"
	procDir := t.TempDir()
	if err := os.MkdirAll(filepath.Join(procDir, "1/net"), 0o755); err != nil {
		t.Fatal(err)
	}
	for name, table := range map[string]string{
		"tcp": tcpHeader +
			"   0: 0100000A:0300 0500000A:0801 02 00000001:00000000" + rest +
			"   1: 0100000A:0301 0600000A:0801 01 00000000:00000010" + rest +
			"10000: 0100000A:0302 0700000A:01BD 01 000000A0:00000000" + rest +
			"10001: 0100000A:0303 0800000A:0801 04 00000001:00000000" + rest,
		"tcp6": tcpHeader + "   0: B80D0120000000000000000001000000:0300 B80D0120000000000000000005000000:0801 02 00000001:00000000" + rest,
	} {
		if err := os.WriteFile(filepath.Join(procDir, "1/net", name), []byte(table), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	var got []string
	for _, peer := range Unanswered(procdir.Dir(procDir + "/1")) {
		got = append(got, peer.String())
	}
	if want := []string{"10.0.0.5:2049", "10.0.0.7:445", "[2001:db8::5]:2049"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
