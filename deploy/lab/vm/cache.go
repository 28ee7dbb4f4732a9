package vm

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
)

// recipe is a shell script that makes files from Debian's packages, and leaves them in the folder "out".
type recipe struct {
	name, about, script string
	needs               []install.Package
}

// build returns the recipe's folder in the user's cache directory, whose name changes with the script. It also installs QEMU.
func (r recipe) build(ctx context.Context, progress io.Writer) (string, error) {
	if err := Runnable(); err != nil {
		return "", err
	}
	if err := install.Debian(ctx, append(r.needs, install.Package{Name: "qemu-system-x86", Program: qemu}), progress); err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "nodesleuth")
	dir := filepath.Join(cache, fmt.Sprintf("%s-%08x", r.name, crc32.ChecksumIEEE([]byte(r.script))))
	unlock, err := install.LockApt(ctx)
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	scratch, err := os.MkdirTemp(cache, "partial-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(scratch) }()

	lab.Announce(progress, "%s", r.about)
	// However the script ends, its mounts end with it.
	cmd := exec.CommandContext(ctx, "unshare", "--mount", "/bin/sh", "-ec", r.script)
	cmd.Dir, cmd.Env = scratch, append(os.Environ(), "PATH="+install.SystemPath, "LC_ALL=C")
	cmd.Stdout, cmd.Stderr = progress, progress
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("cannot make %s: %w", dir, err)
	}
	return dir, os.Rename(filepath.Join(scratch, "out"), dir)
}
