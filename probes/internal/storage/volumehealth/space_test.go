package volumehealth

import "testing"

func TestWhenAVolumeIsFull(t *testing.T) {
	const mebibyte = 1 << 20
	for name, c := range map[string]struct {
		space
		bytes, inodes bool
	}{
		"xfs keeps a little back":     {space{Bytes: 1000 * mebibyte, FreeBytes: mebibyte / 4, Inodes: 9, FreeInodes: 1}, true, false},
		"a large one at 99.9%":        {space{Bytes: 100_000 * mebibyte, FreeBytes: 100 * mebibyte}, false, false},
		"a tiny one, half used":       {space{Bytes: mebibyte, FreeBytes: mebibyte / 2}, false, false},
		"no inodes":                   {space{Bytes: 100 * mebibyte, FreeBytes: 90 * mebibyte, Inodes: 4096}, false, true},
		"a server that gives no size": {},
	} {
		if bytes, inodes := c.outOfBytes(), c.outOfInodes(); bytes != c.bytes || inodes != c.inodes {
			t.Errorf("%s: out of bytes %t, out of inodes %t", name, bytes, inodes)
		}
	}
}
