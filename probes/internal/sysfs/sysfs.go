// Package sysfs reads one-line attribute files, and lists directories without touching their entries.
package sysfs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Dir reads attributes below Path. After a failure every read gives a zero
// value, and Err holds the first error.
type Dir struct {
	Path string
	Err  error
}

// Text returns an attribute without its newline.
func (d *Dir) Text(name string) string {
	if d.Err != nil {
		return ""
	}
	// An attribute comes whole in one read. os.ReadFile makes three times the calls, for thousands of files in a pass.
	path := d.Path + "/" + name
	var page [4096]byte
	var size int
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		size, err = unix.Read(fd, page[:])
		_ = unix.Close(fd)
	}
	if err != nil {
		d.Err = &os.PathError{Op: "read", Path: path, Err: err}
		return ""
	}
	return string(bytes.TrimSpace(page[:size]))
}

// Numbers returns the first count fields of an attribute. Those beyond required may be absent, and are then 0.
func (d *Dir) Numbers(name string, required, count int) []uint64 {
	fields := strings.FieldsFunc(d.Text(name), func(r rune) bool { return r == ' ' || r == ':' })
	numbers := make([]uint64, count)
	if d.Err == nil && len(fields) < required {
		d.Err = fmt.Errorf("%s has %d fields, not %d", filepath.Join(d.Path, name), len(fields), required)
	}
	for i := 0; d.Err == nil && i < min(count, len(fields)); i++ {
		var err error
		if numbers[i], err = strconv.ParseUint(fields[i], 10, 64); err != nil {
			d.Err = fmt.Errorf("%s: %w", filepath.Join(d.Path, name), err)
		}
	}
	return numbers
}

// Number returns an attribute that is one number.
func (d *Dir) Number(name string) uint64 { return d.Numbers(name, 1, 1)[0] }

// DeviceNumber returns an attribute of the form MAJOR:MINOR.
func (d *Dir) DeviceNumber(name string) facts.DeviceNumber {
	numbers := d.Numbers(name, 2, 2)
	return facts.DeviceNumber{Major: int(numbers[0]), Minor: int(numbers[1])}
}

// Requests reads the counters of a block device: the requests in flight, those completed, and the writes among the completed.
func (d *Dir) Requests() (inFlight, completed, written uint64) {
	// These are fields of the file stat. Kernels before 4.18 end it before discards.
	const reads, writes, discards, flushes = 0, 4, 11, 15
	waiting, stat := d.Numbers("inflight", 2, 2), d.Numbers("stat", discards, flushes+1)
	return waiting[0] + waiting[1], stat[reads] + stat[writes] + stat[discards] + stat[flushes], stat[writes]
}

// Text returns one attribute, or "" if it cannot be read.
func Text(dir, name string) string { return (&Dir{Path: dir}).Text(name) }

// DeviceName returns the kernel's name for a block device, such as "dm-3".
func DeviceName(sysDir string, number facts.DeviceNumber) (name string, ok bool) {
	target, err := os.Readlink(filepath.Join(sysDir, "dev/block", number.String()))
	return filepath.Base(target), err == nil
}

// DeviceNumberOf converts a device number from the form that stat(2) gives.
func DeviceNumberOf(device uint64) facts.DeviceNumber {
	return facts.DeviceNumber{Major: int(unix.Major(device)), Minor: int(unix.Minor(device))}
}

// EachName lists a directory of any size in bounded memory. It makes no call on an entry, which may be a hung mount.
func EachName(path string, do func(name string)) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	for {
		names, err := dir.Readdirnames(512)
		for _, name := range names {
			do(name)
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// Names returns the sorted names in a directory, as EachName lists them. A directory that cannot be read is empty.
func Names(path string) (names []string) {
	_ = EachName(path, func(name string) { names = append(names, name) })
	slices.Sort(names)
	return names
}
