// Package procdir reads the directory in /proc of a process or a thread, and its mount table.
package procdir

import (
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Dir is /proc/PID or /proc/PID/task/TID. What cannot be read is empty, since the process may exit at any time.
type Dir string

// Path returns the path of one of its files.
func (d Dir) Path(name string) string { return string(d) + "/" + name }

// Text returns a file without its last newline.
func (d Dir) Text(name string) string {
	content, _ := os.ReadFile(d.Path(name))
	return strings.TrimSuffix(string(content), "\n")
}

// Link returns the target of a link. That touches no other filesystem.
func (d Dir) Link(name string) string {
	target, _ := os.Readlink(d.Path(name))
	return target
}

// Field returns the value in the line "KEY: VALUE" of a text.
func Field(text, key string) string {
	_, rest, _ := strings.Cut("\n"+text, "\n"+key+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

// Mount is one line of mountinfo.
type Mount = mountinfo.Info

// Mounts is a mount table, in the kernel's order.
type Mounts []*Mount

// Mounts reads the mount table that the process sees.
func (d Dir) Mounts() (Mounts, error) {
	file, err := os.Open(d.Path("mountinfo"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return mountinfo.GetMountsFromReader(file, nil)
}

// Under returns the mount that an absolute path is on, or nil. It follows no links.
func (t Mounts) Under(path string) (found *Mount) {
	for _, m := range t {
		if Within(path, m.Mountpoint) && (found == nil || len(m.Mountpoint) >= len(found.Mountpoint)) {
			found = m
		}
	}
	return found
}

// WithID returns the mount that has an ID, or nil.
func (t Mounts) WithID(id int) *Mount {
	if i := slices.IndexFunc(t, func(m *Mount) bool { return m.ID == id }); i >= 0 {
		return t[i]
	}
	return nil
}

// Within reports whether path is dir or lies below it.
func Within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, "/"))
	return ok && path != "" && (rest == "" || rest[0] == '/')
}

// DeviceOf returns the device number of a mount's filesystem.
func DeviceOf(m *Mount) facts.DeviceNumber { return facts.DeviceNumber{Major: m.Major, Minor: m.Minor} }

// HasOption reports whether a list of mount options has one.
func HasOption(options, want string) bool { return strings.Contains(","+options+",", ","+want+",") }
