package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"
)

// LockApt waits until no other test or lab uses apt-get, which fails if another instance is running.
func LockApt(ctx context.Context) (unlock func(), err error) {
	return lockFile(ctx, "/run/nodesleuth-lab-apt.lock")
}

// lockFile waits until no other goroutine or process holds the lock at path.
func lockFile(ctx context.Context, path string) (unlock func(), err error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = file.Close() }
	// It polls because a blocking flock cannot be cancelled.
	if err := wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(context.Context) (bool, error) {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if errors.Is(err, unix.EWOULDBLOCK) {
			return false, nil
		}
		return err == nil, err
	}); err != nil {
		unlock()
		return nil, fmt.Errorf("cannot lock %s: %w", path, err)
	}
	return unlock, nil
}
