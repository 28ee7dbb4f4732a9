package kernellog

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func timed(texts ...string) []facts.KernelLine {
	lines := make([]facts.KernelLine, len(texts))
	for i, text := range texts {
		lines[i] = facts.KernelLine{Time: time.Unix(int64(i+1), 0), Text: text}
	}
	return lines
}

func TestDevicesClassifiesLines(t *testing.T) {
	const failed = "I/O error, dev sdb, sector 2 op 0x1:(WRITE) flags 0x0 phys_seg 1 prio class 2"
	type verdict struct{ ioError, shutDown, damage bool }
	for _, test := range []struct {
		lines []facts.KernelLine
		want  verdict
	}{
		{timed(failed), verdict{ioError: true}},
		{timed("blk_update_request: critical medium error, dev sdb, sector 8"), verdict{ioError: true}},
		{timed("Buffer I/O error on dev sdb, logical block 1, lost sync page write"), verdict{ioError: true}},
		{timed("sdb: writeback error on inode 131, offset 0, sector 192"), verdict{ioError: true}},
		{timed("XFS (sdb): log I/O error -5"), verdict{ioError: true}},
		{timed("I/O error, dev sdb1, sector 2"), verdict{}},
		{timed("critical target error, dev sdb, sector 0 op 0x3:(DISCARD) flags 0x0"), verdict{}},
		{timed(failed, "sdb: detected capacity change from 0 to 2048"), verdict{}},
		{timed(failed, "sdb: detected capacity change from 1024 to 2048"), verdict{ioError: true}},
		{timed(failed, "XFS (sdb): Mounting V5 Filesystem"), verdict{}},
		{timed("XFS (sdb): Filesystem has been shut down due to log error (0x2)."), verdict{shutDown: true}},
		{timed("XFS (sdb): Log I/O Error Detected. Shutting down filesystem"), verdict{shutDown: true}},
		{timed("XFS (sdb): Corruption of in-memory data (0x8) detected at xfs_trans_cancel+0x15/0x160 (fs/xfs/xfs_trans.c:1097). Shutting down filesystem."), verdict{shutDown: true}},
		{timed("EXT4-fs warning (device sdb): dx_probe:8: comm shut down requested: odd"), verdict{}},
		{timed("EXT4-fs (sdb): group descriptors corrupted!", "sdb: detected capacity change from 0 to 2048"), verdict{damage: true}},
		{timed("EXT4-fs (sdb): warning: mounting fs with errors, running e2fsck is recommended"), verdict{}},
	} {
		var devices Devices
		devices.Update(test.lines)
		report := devices.Report("sdb")
		if got := (verdict{!report.IOErrors.Last.IsZero(), report.ShutDown.Text != "", len(devices.Damage()) > 0}); got != test.want {
			t.Errorf("%v: got %+v, want %+v", test.lines, got, test.want)
		}
	}
}

func TestDevicesOutlastTheLog(t *testing.T) {
	lines := timed("I/O error, dev sdb, sector 1", "I/O error, dev sdb, sector 2", "I/O error, dev sdb, sector 3")
	var devices Devices
	devices.Update(lines[:2])
	devices.Update(lines[1:])
	if got := devices.Report("sdb").IOErrors; got != (facts.IOErrors{First: lines[0], Last: lines[2].Time}) {
		t.Errorf("got %+v", got)
	}
	later := facts.KernelLine{Time: lines[2].Time.Add(facts.IOErrorQuiet + time.Second), Text: lines[0].Text}
	lines = append(lines, later)
	if devices.Update(lines); devices.Report("sdb").IOErrors.First != later {
		t.Error("a silence did not end the run")
	}
	devices.Forget("sdb")
	if devices.Update(lines); devices.Report("sdb") != (facts.KernelReport{}) {
		t.Error("old lines were read again")
	}
}
