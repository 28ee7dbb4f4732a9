// Package nodelock lets one agent on a node report at a time. In a rollout the new
// agent starts beside the old, and two writers would undo each other's conditions.
//
// The lock is an abstract Unix socket in the node's network namespace. It needs
// neither the API nor a writable mount, and the kernel frees it however its holder ends.
package nodelock

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"
)

const (
	// A holder that is starting or ending refuses a connection for a moment.
	maxRefusals  = 10
	refusalPause = 100 * time.Millisecond
	maxAddress   = 100
)

// Acquire blocks while another agent holds the node's lock, or until ctx ends. The caller must call release when it has
// stopped writing and closed its ports. If something other than an agent holds it, Acquire logs that and returns without it.
func Acquire(ctx context.Context, node string, log *zap.Logger) (release func()) {
	return acquire(ctx, addressOf(node), os.Geteuid(), log)
}

func addressOf(node string) *net.UnixAddr {
	name := "@nodesleuth/" + node
	return &net.UnixAddr{Net: "unix", Name: name[:min(len(name), maxAddress)]}
}

func acquire(ctx context.Context, address *net.UnixAddr, user int, log *zap.Logger) (release func()) {
	for refusals := 0; ctx.Err() == nil; {
		listener, err := net.ListenUnix("unix", address)
		if err == nil {
			// A connection is never accepted. It waits in the backlog, and is reset when the listener closes.
			return func() { _ = listener.Close() }
		}
		if errors.Is(err, syscall.EADDRINUSE) {
			err = awaitRelease(ctx, address, user, log)
		}
		if errors.Is(err, syscall.ECONNREFUSED) && refusals < maxRefusals {
			refusals++
			time.Sleep(refusalPause)
		} else if err != nil {
			log.Warn("cannot tell whether another agent runs on this node, so this one reports", zap.Error(err))
			break
		}
	}
	return func() {}
}

// awaitRelease waits until the holder has gone, or ctx ends.
func awaitRelease(ctx context.Context, address *net.UnixAddr, user int, log *zap.Logger) error {
	connection, err := net.DialUnix("unix", nil, address)
	if err != nil {
		return err
	}
	defer func() { _ = connection.Close() }()
	holder, err := peerOf(connection)
	if err != nil {
		return err
	}
	// Anyone can bind an abstract socket, so only a holder with the agent's own user counts.
	if int(holder.Uid) != user {
		return fmt.Errorf("%s is held by pid %d of user %d", address, holder.Pid, holder.Uid)
	}
	log.Info("another agent runs on this node; this one reports when it has gone", zap.Int32("pid", holder.Pid))
	defer context.AfterFunc(ctx, func() { _ = connection.Close() })()
	_, _ = io.Copy(io.Discard, connection) // An error means that the holder has gone too.
	return nil
}

func peerOf(connection *net.UnixConn) (peer *unix.Ucred, err error) {
	raw, err := connection.SyscallConn()
	if err != nil {
		return nil, err
	}
	failure := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return peer, errors.Join(failure, err)
}
