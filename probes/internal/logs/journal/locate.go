package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// Unit is the systemd unit to follow.
type Unit struct {
	Name string
	// Certain is true if the unit is known to log to the journal.
	// A journal without its lines then means a quiet unit, and not a wrong name.
	Certain bool
}

// activeFile is the file that journald writes to.
const activeFile = "system.journal"

var standardDirs = []string{"/var/log/journal", "/run/log/journal"}

// locate finds the directory that journald last wrote to. That is the one in /run
// until journald is told to flush, and always if its storage is volatile.
func (t *Tailer) locate() (source, error) {
	var found source
	var written time.Time
	roots := standardDirs
	if t.config.Dir != "" {
		roots = []string{t.config.Dir}
	}
	for _, root := range roots {
		dirs, err := machineDirs(t.config.HostRoot, root)
		if err != nil {
			return source{}, unreadable(err)
		}
		for _, dir := range dirs {
			info, err := os.Stat(filepath.Join(dir, activeFile))
			if errors.Is(err, fs.ErrPermission) {
				return source{}, unreadable(err)
			}
			if err == nil && info.ModTime().After(written) {
				found.Dir, written = dir, info.ModTime()
			}
		}
	}
	if found.Dir == "" {
		return source{}, fmt.Errorf("no journal in %s under %s: mount it there, name its directory with --journal-dir, or name the kubelet's log with --kubelet-log-file",
			strings.Join(roots, " or "), t.config.HostRoot)
	}
	found.Unit = t.config.Unit()
	return found, nil
}

// machineDirs returns root, and the directory in it for each machine id.
func machineDirs(hostRoot, root string) ([]string, error) {
	root, err := securejoin.SecureJoin(hostRoot, root)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(root)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	dirs := []string{root}
	for _, entry := range entries {
		// A name with a dot is a file, or a journal namespace.
		if !strings.Contains(entry.Name(), ".") {
			dirs = append(dirs, filepath.Join(root, entry.Name()))
		}
	}
	return dirs, nil
}

func unreadable(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("cannot read the journal: run as root or in the group systemd-journal, unconfined by AppArmor and SELinux: %w", err)
	}
	return fmt.Errorf("cannot read the journal: %w", err)
}
