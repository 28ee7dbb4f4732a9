package nodelock

import (
	"context"
	"crypto/rand"
	"os"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"golang.org/x/sys/unix"
)

// queue returns once a second agent waits. The channel gets its release.
func queue(ctx context.Context, t *testing.T, node string) <-chan func() {
	t.Helper()
	core, logs := observer.New(zap.InfoLevel)
	taken := make(chan func(), 1)
	go func() { taken <- Acquire(ctx, node, zap.New(core)) }()
	for logs.FilterMessageSnippet("reports when it has gone").Len() == 0 {
		select {
		case <-taken:
			t.Fatalf("it did not wait: %v", logs.All())
		case <-time.After(time.Millisecond):
		}
	}
	return taken
}

func TestTheLockPassesFromOneAgentToTheNext(t *testing.T) {
	node := rand.Text() + strings.Repeat("n", 227)
	release := Acquire(t.Context(), node, zap.NewNop())
	Acquire(t.Context(), rand.Text(), zap.NewNop())() // Another node's is free.
	for range 3 {
		next := queue(t.Context(), t, node)
		release()
		release = <-next
	}
	release()
}

func TestAWaitingAgentStops(t *testing.T) {
	node := rand.Text()
	defer Acquire(t.Context(), node, zap.NewNop())()
	ctx, stop := context.WithCancel(t.Context())
	next := queue(ctx, t, node)
	stop()
	(<-next)()
	queue(t.Context(), t, node) // The first still has the lock.
}

func TestWhatIsNoAgentCannotSilenceOne(t *testing.T) {
	wantWarning := func(node string, user int, cause string) {
		t.Helper()
		core, logs := observer.New(zap.WarnLevel)
		acquire(t.Context(), addressOf(node), user, zap.New(core))()
		if all := logs.All(); len(all) != 1 || !strings.Contains(all[0].ContextMap()["error"].(string), cause) {
			t.Errorf("got %v, want one warning with %q", all, cause)
		}
	}
	node := rand.Text()
	defer Acquire(t.Context(), node, zap.NewNop())()
	wantWarning(node, os.Geteuid()+1, "is held by pid")

	deaf := rand.Text()
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		defer func() { _ = unix.Close(socket) }()
		err = unix.Bind(socket, &unix.SockaddrUnix{Name: addressOf(deaf).Name})
	}
	if err != nil {
		t.Fatal(err)
	}
	wantWarning(deaf, os.Geteuid(), "connection refused")
}
