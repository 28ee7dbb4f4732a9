package kernellog

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestFilesystems(t *testing.T) {
	booted := time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)
	ring := []byte(`<2>[    9.000000] EXT4-fs (sdb): Remounting filesystem read-only
<6>[   10.000000] EXT4-fs (rbd0): mounted filesystem with ordered data mode. Quota mode: none.
<2>[  515.692251] EXT4-fs error (device rbd0): ext4_journal_check_start:83: comm touch: Detected aborted journal
<2>[  515.500000] EXT4-fs (rbd0): Remounting filesystem read-only
<2>[  515.696165] EXT4-fs error (device rbd0) in __ext4_new_inode:1096: Journal has aborted
<2>[  516.039266] EXT4-fs (rbd0): Remounting filesystem read-only
<2>[  600.000000][ T4711] EXT4-fs (rbd1): Remounting filesystem read-only
<6>[  700.000000][ T4712] EXT4-fs (rbd1): mounted filesystem 0b1c r/w with ordered data mode. Quota mode: none.
<10>[  800.000000] EXT4-fs (rbd1): Remounting filesystem read-only
<2>[  900.000000] BTRFS: error (device dm-3: state A) in btrfs_commit_transaction:2460: errno=-5 IO failure
<6>[  900.000000] BTRFS info (device dm-3: state EA): forced readonly
<2>EXT4-fs error (device sdc): ext4_lookup:1855: inode #2: comm ` + "\x1b[2J" + `: deleted inode referenced
`)
	got := Filesystems(newFollower(booted, ringOf(&ring)).poll(booted.Add(time.Hour)).Lines)

	want := map[string]facts.KernelReport{
		"sdb": {ForcedReadOnly: booted.Add(9 * time.Second)},
		"rbd0": {
			Complete: true, ForcedReadOnly: booted.Add(515500 * time.Millisecond),
			FirstError: "EXT4-fs error (device rbd0): ext4_journal_check_start:83: comm touch: Detected aborted journal",
		},
		"rbd1": {Complete: true}, // The name was reused, and the last line is from user space.
		"dm-3": {
			ForcedReadOnly: booted.Add(900 * time.Second),
			FirstError:     "BTRFS: error (device dm-3: state A) in btrfs_commit_transaction:2460: errno=-5 IO failure",
		},
		"sdc": {FirstError: "EXT4-fs error (device sdc): ext4_lookup:1855: inode #2: comm [2J: deleted inode referenced"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
