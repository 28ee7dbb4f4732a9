package ceph

import (
	"context"
	"io"
	"strings"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
)

// InstallFilesystem is Install with the metadata server.
func InstallFilesystem(ctx context.Context, progress io.Writer) error {
	if err := Install(ctx, progress); err != nil {
		return err
	}
	return install.Debian(ctx, []install.Package{{Name: "ceph-mds", Program: "ceph-mds"}}, progress)
}

// StartFilesystem makes a CephFS, and waits until its metadata server is active. It returns the source and the options that mount it.
func (s *Storage) StartFilesystem(ctx context.Context) (source string, options map[string]string, err error) {
	if err := s.Host.Script(ctx, "ceph osd pool create metadata 1; ceph osd pool create files 1; ceph fs new shared metadata files"); err != nil {
		return "", nil, err
	}
	if s.mds, err = s.Host.Spawn("ceph-mds", "ceph-mds", "-f", "-i", "a"); err != nil {
		return "", nil, err
	}
	if err := s.mds.Await(ctx, func(ctx context.Context) error { return s.Host.Script(ctx, "ceph mds stat | grep up:active") }); err != nil {
		return "", nil, err
	}
	key, err := s.Host.Run(ctx, "ceph", "auth", "get-or-create-key", "client.files", "mon", "allow r", "mds", "allow rw", "osd", "allow rw pool=files")
	return s.IP + ":6789:/", map[string]string{"name": "files", "secret": strings.TrimSpace(key)}, err
}

// FreezeMDS stops the metadata server's process. Its connections stay open, and Ceph still reports it as active.
func (s *Storage) FreezeMDS() (lab.Undo, error) { return s.mds.Freeze() }

// EvictClients ends every session with the metadata server, and blocklists its client.
func (s *Storage) EvictClients(ctx context.Context) error {
	return s.Host.Script(ctx, "ceph tell mds.a client evict")
}
