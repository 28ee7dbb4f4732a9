package scsi

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestDownPaths(t *testing.T) {
	sys := t.TempDir()
	for path, content := range map[string]string{
		"sda/device/state": "running", "sdb/device/state": "blocked", "sdc/device/state": "transport-offline",
		"dm-0/dm/uuid": "mpath-1", "dm-0/dm/name": "one-down", "dm-0/slaves/sda": "", "dm-0/slaves/sdb": "",
		"dm-1/dm/uuid": "mpath-2", "dm-1/dm/name": "all-down", "dm-1/slaves/sdb": "", "dm-1/slaves/sdc": "",
		"dm-2/dm/uuid": "LVM-3", "dm-2/slaves/dm-0": "", "dm-2/slaves/dm-1": "", "dm-2/slaves/sda1": "",
		"dm-3/dm/uuid": "mpath-4", "dm-3/dm/name": "no-devices",
		"dm-4/dm/uuid": "LVM-5", "dm-4/slaves/dm-1": "",
		"dm-5/dm/uuid": "CRYPT-6", "dm-5/slaves/nvme0n1": "",
	} {
		path = filepath.Join(sys, "class/block", path)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		} else if err := os.WriteFile(path, []byte(content+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for device, want := range map[string]string{
		"sda": " 0 false", "sdb": " 1 true", "sdb2": " 1 true", "nvme0n1": " 0 false", "dm-5": " 0 false",
		"dm-0": "one-down 1 false", "dm-1": "all-down 2 true", "dm-2": " 0 false", "dm-3": "no-devices 0 true", "dm-4": "all-down 2 true",
	} {
		paths := Sys(sys).DownPaths(device)
		if got := fmt.Sprintf("%s %d %t", paths.Map, paths.Down(), paths.AllDown()); got != want {
			t.Errorf("%s: got %q, want %q", device, got, want)
		}
	}
}
