//go:build root

package journal

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/savedlog"
)

func TestSavedJournalsAreReadInEveryFormat(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.journalctl("--flush")
	now := time.Now().UTC()
	header := "E" + now.Format("0102 15:04:05.000000") + "       7 nestedpendingoperations.go:1] "
	failure := func(pod string) string {
		return header + `Operation for "v" failed. No retries permitted until later (durationBeforeRetry 8s). Error: UnmountVolume.TearDown failed for volume "data" ` +
			`(UniqueName: "kubernetes.io/nfs/` + pod + `-data") pod "` + pod + `" (UID: "` + pod + `") : unmount failed: exit status 32`
	}
	// The kubelet's lines become an entry each. Through the native protocol, one entry has several.
	m.log("kubelet.service", failure("u1"), "Output: umount: target is busy")
	m.run("SYSLOG_IDENTIFIER=kubelet\nMESSAGE="+failure("u2")+"\nMESSAGE=Output: umount: target is busy\n", "logger", "--journald")
	m.log("kubelet.service", "I"+header[1:]+"Bye")
	m.journalctl("--sync")
	host, err := os.Hostname()
	must(t, err)

	check := func(format string, in io.Reader) error {
		reader := savedlog.NewReader(savedlog.Options{})
		_, err := reader.Read(savedlog.Input{Reader: in, Saved: now})
		logs := reader.Logs()
		if len(logs) != 1 || len(logs[0].Runs) != 2 || (logs[0].Node != host && format != "cat") {
			t.Errorf("%s: got %+v", format, logs)
			return err
		}
		for _, run := range logs[0].Runs {
			if run.Signal.Kind != facts.UnmountFailed || !strings.HasSuffix(run.Signal.Error, "32 Output: umount: target is busy") || run.First.Sub(now).Abs() > 10*time.Minute {
				t.Errorf("%s: got %+v", format, run)
			}
		}
		return err
	}
	formats, err := m.command("journalctl", "--output=help").Output()
	if must(t, err); len(strings.Fields(string(formats))) < 14 {
		t.Fatalf("journalctl has only the formats %s", formats)
	}
	for format := range strings.FieldsSeq(string(formats)) {
		for _, colours := range []string{"0", "1"} {
			out, err := m.command("env", "TZ=UTC", "SYSTEMD_COLORS="+colours, "journalctl", "--all", "--output="+format).Output()
			must(t, err)
			must(t, check(format, strings.NewReader(string(out))))
		}
	}
	must(t, Export(t.Context(), m.persistent(), func(entries io.Reader) error { return check("the file", entries) }))

	broken := filepath.Join(t.TempDir(), "broken.journal")
	must(t, os.WriteFile(broken, []byte("LPKSHHRH"), 0o600))
	err = Export(t.Context(), broken, func(entries io.Reader) error { _, err := io.Copy(io.Discard, entries); return err })
	if err == nil || !strings.Contains(err.Error(), "damaged or cut short") {
		t.Errorf("a broken file gave %v", err)
	}
}
