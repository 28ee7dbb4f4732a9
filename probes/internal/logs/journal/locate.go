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

	"github.com/nodesleuth/nodesleuth/probes/internal/logs/journal/reader"
)

// Unit is the systemd unit to follow.
type Unit = reader.Unit

var standardDirs = []string{"/var/log/journal", "/run/log/journal"}

// locate finds the directory that journald last wrote to. That is the one in /run
// until journald is told to flush, and always if its storage is volatile.
func (t *Tailer) locate() (reader.Source, error) {
	var found reader.Source
	var written time.Time
	roots := standardDirs
	if t.config.Dir != "" {
		roots = []string{t.config.Dir}
	}
	for _, root := range roots {
		dirs, err := machineDirs(t.config.HostRoot, root)
		if err != nil {
			return reader.Source{}, reader.Unreadable(err)
		}
		for _, dir := range dirs {
			info, err := os.Stat(filepath.Join(dir, reader.ActiveFile))
			if errors.Is(err, fs.ErrPermission) {
				return reader.Source{}, reader.Unreadable(err)
			}
			if err == nil && info.ModTime().After(written) {
				found.Dir, written = dir, info.ModTime()
			}
		}
	}
	if found.Dir == "" {
		return reader.Source{}, fmt.Errorf("no journal in %s under %s: mount it there, name its directory with --journal-dir, or name the kubelet's log with --kubelet-log-file",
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
