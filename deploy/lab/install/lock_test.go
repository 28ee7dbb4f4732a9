package install

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

func TestALockHasOneHolderAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "lock")
		unlock, err := lockFile(t.Context(), path)
		if err != nil {
			t.Fatal(err)
		}
		time.AfterFunc(2*time.Minute, unlock)

		shortTimeout, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := lockFile(shortTimeout, path); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("while it was held, another got %v", err)
		}
		unlockNext, err := lockFile(t.Context(), path)
		if err != nil {
			t.Fatalf("after it was released, the next got %v", err)
		}
		unlockNext()
	})
}
