// Package sysfs reads one-line attribute files.
package sysfs

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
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
