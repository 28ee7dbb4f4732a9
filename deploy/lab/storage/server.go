// Package storage runs real NFS, SMB and iSCSI servers in a machine of their own, and breaks them.
package storage

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/vm"
)

// Server runs the kernel's NFS server, Samba and tgt, each from its first use. Its methods are safe for concurrent use.
type Server struct {
	machine *vm.Machine
	cluster *cluster.Cluster
	// mu guards the servers' settings.
	mu      sync.Mutex
	targets atomic.Int32
}

// Start boots the server's machine.
func Start(ctx context.Context, c *cluster.Cluster, name string, disk vm.Disk) (*Server, error) {
	m, err := disk.Boot(ctx, c, name, 1, 1024)
	if err != nil {
		return nil, err
	}
	s := &Server{machine: m, cluster: c}
	return s, s.script(ctx, `nft 'table ip faults {
		set silent { type ipv4_addr; }
		chain in { type filter hook input priority 0; ip daddr @silent drop; }
		chain out { type filter hook output priority 0; ip saddr @silent drop; }
	}'`)
}

// Stop cuts the machine's power. An emulated machine uses CPU even when idle.
func (s *Server) Stop() { s.machine.Stop() }

// AddAddress gives the server one more address, on which all its shares and targets answer. Each address can fail alone.
func (s *Server) AddAddress(ctx context.Context) (string, error) {
	address := s.cluster.NextIP()
	return address, s.script(ctx, "ip address add %s/24 dev eth0", address)
}

// Silence drops every packet to and from one of the addresses that AddAddress returned.
func (s *Server) Silence(ctx context.Context, address string) (lab.Undo, error) {
	return s.undoBy("nft delete element ip faults silent { %s }", address), s.script(ctx, "nft add element ip faults silent { %s }", address)
}

func (s *Server) script(ctx context.Context, format string, args ...any) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := s.machine.Run(ctx, fmt.Sprintf(format, args...))
	return err
}

func (s *Server) undoBy(format string, args ...any) lab.Undo {
	return func(ctx context.Context) error { return s.script(ctx, format, args...) }
}
