package host

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
)

// janitorScript removes what outlives a namespace, once its standard input
// closes. That happens however the lab's process ends, SIGKILL included.
const janitorScript = `
trap '' INT TERM HUP PIPE
cat >/dev/null
dir=$1; shift
for _ in $(seq 900); do
	left=
	for prefix; do
		for group in "$prefix"-*; do
			[ ! -d "$group" ] || find "$group" -depth -type d -delete 2>/dev/null || left=$group
		done
	done
	[ -n "$left" ] || break
	sleep 0.1
done
# The kubelet locks a raw volume with a loop device of its own, on top of the lab's. One that is in use goes with its last user.
PATH=$PATH:/usr/sbin:/sbin real=$(realpath "$dir")
losetup --list --noheadings --output NAME,BACK-FILE | while read -r loop file; do
	case $file in "${real:?}"/*) losetup --detach $(losetup --associated "$loop" --noheadings --output NAME) "$loop" ;; esac
done
[ -n "$left" ] || exec rm -rf --one-file-system "$dir"
echo "processes remain in $left, so $dir is left as it is" >&2
exit 1`

// Sandbox is all that a lab has on the machine: a directory, loop devices on its files, cgroups, and
// things that vanish when the descriptors that hold them are closed.
type Sandbox struct {
	dir         string
	hierarchies []hierarchy
	janitor     *exec.Cmd

	mu   sync.Mutex
	held []io.Closer
}

// NewSandbox makes an empty sandbox. The caller must Close it; if the process dies first, it removes itself.
func NewSandbox() (*Sandbox, error) {
	hierarchies, err := findHierarchies()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "nodesleuth-lab-")
	if err != nil {
		return nil, err
	}
	s := &Sandbox{dir: dir, hierarchies: hierarchies}

	args := []string{"-c", janitorScript, "janitor", dir}
	for _, h := range hierarchies {
		args = append(args, s.cgroupPrefix(h))
	}
	s.janitor = exec.Command("sh", args...)
	s.janitor.Stderr = os.Stderr
	if err := s.startHeld(s.janitor, 0); err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	return s, nil
}

// startHeld starts a process, out of reach of Ctrl-C, whose standard input stays open until the sandbox closes.
func (s *Sandbox) startHeld(cmd *exec.Cmd, namespaces uintptr) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: namespaces}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	s.hold(stdin)
	return cmd.Start()
}

func (s *Sandbox) hold(closer io.Closer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = append(s.held, closer)
}

func (s *Sandbox) cgroupPrefix(h hierarchy) string {
	return filepath.Join(h.parent, filepath.Base(s.dir))
}

// Path names a file in the sandbox's directory.
func (s *Sandbox) Path(elements ...string) string {
	return filepath.Join(append([]string{s.dir}, elements...)...)
}

// WriteFile creates a file, and the directories above it.
func WriteFile(path, content string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(content), 0o600)
}

// Close ends every process in the sandbox, and waits until nothing of it is left on the machine.
func (s *Sandbox) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, closer := range slices.Backward(s.held) {
		_ = closer.Close() // The janitor reports anything that is left.
	}
	if err := s.janitor.Wait(); err != nil {
		return fmt.Errorf("cleaning up: %w", err)
	}
	return nil
}
