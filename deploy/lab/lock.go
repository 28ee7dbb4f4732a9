package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// aptLock makes parallel tests and labs take turns. apt-get fails, and does not wait, while another one runs.
const aptLock = "/run/nodesleuth-lab-apt.lock"

// lockFile waits until no other goroutine or process holds the lock at path.
func lockFile(ctx context.Context, path string) (unlock func(), err error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = file.Close() }
	for err == nil {
		// A flock that blocks could not be interrupted.
		if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			return unlock, nil
		} else if errors.Is(err, unix.EWOULDBLOCK) {
			time.Sleep(100 * time.Millisecond)
			err = ctx.Err()
		}
	}
	unlock()
	return nil, fmt.Errorf("cannot lock %s: %w", path, err)
}
