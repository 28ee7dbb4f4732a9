// Package scsi reads from sysfs the iSCSI sessions, and the paths by which a disk is reached. It sends no command to a device.
package scsi

import (
	"net"
	"path/filepath"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// Sys is the host's /sys.
type Sys string

func (s Sys) class(name ...string) string {
	return filepath.Join(string(s), "class", filepath.Join(name...))
}

// Sessions returns the node's iSCSI sessions, with their LUNs.
func (s Sys) Sessions() (sessions []facts.ISCSISession) {
	for _, name := range sysfs.Names(s.class("iscsi_session")) {
		session, dir := s.session(name), s.class("iscsi_session", name, "device")
		for _, target := range sysfs.Names(dir) {
			if !strings.HasPrefix(target, "target") {
				continue
			}
			for _, unit := range sysfs.Names(filepath.Join(dir, target)) {
				if len(sysfs.Names(filepath.Join(dir, target, unit, "block"))) > 0 {
					session.LUNs = append(session.LUNs, lunOf(unit))
				}
			}
		}
		sessions = append(sessions, session)
	}
	return sessions
}

// session reads the portal that was asked for, since the kernel gives the actual one only while it is connected.
func (s Sys) session(name string) facts.ISCSISession {
	dir, connection := s.class("iscsi_session", name), s.class("iscsi_connection", "connection"+strings.TrimPrefix(name, "session")+":0")
	return facts.ISCSISession{
		Name: name, State: sysfs.Text(dir, "state"), Target: quote.Clean(sysfs.Text(dir, "targetname")),
		Portal: quote.Clean(net.JoinHostPort(sysfs.Text(connection, "persistent_address"), sysfs.Text(connection, "persistent_port"))),
	}
}

// lunOf takes HOST:CHANNEL:TARGET:LUN.
func lunOf(unit string) string { return unit[strings.LastIndexByte(unit, ':')+1:] }

// SessionOf returns the session and the LUN of a whole disk. They are zero unless it is iSCSI, which lies at sessionS/targetH:C:T/H:C:T:LUN.
func (s Sys) SessionOf(disk string) (session facts.ISCSISession, lun string) {
	unit, err := filepath.EvalSymlinks(s.class("block", disk, "device"))
	if name := filepath.Base(filepath.Dir(filepath.Dir(unit))); err == nil && strings.HasPrefix(name, "session") {
		return s.session(name), lunOf(unit)
	}
	return session, ""
}

// DownPaths returns the paths of the disk under a device, or zero if none is down.
// A device on several disks may mirror them, so it has paths only if none of the disks has one left.
func (s Sys) DownPaths(device string) (paths facts.DiskPaths) {
	if !strings.HasPrefix(device, "sd") && !strings.HasPrefix(device, "dm-") {
		return paths
	}
	switch dir := s.class("block", device); {
	case strings.HasPrefix(device, "sd"):
		paths.Paths = []facts.DiskPath{s.path(strings.TrimRight(device, "0123456789"))}
	case strings.HasPrefix(sysfs.Text(dir, "dm/uuid"), "mpath-"):
		paths.Map = quote.Clean(sysfs.Text(dir, "dm/name"))
		for _, name := range sysfs.Names(dir + "/slaves") {
			paths.Paths = append(paths.Paths, s.path(name))
		}
	default:
		below := sysfs.Names(dir + "/slaves")
		for _, name := range below {
			if paths = s.DownPaths(name); len(below) > 1 && !paths.AllDown() {
				return facts.DiskPaths{}
			}
		}
	}
	if paths.Down() == 0 && !paths.AllDown() {
		return facts.DiskPaths{}
	}
	return paths
}

func (s Sys) path(name string) facts.DiskPath {
	path := facts.DiskPath{Name: name, State: sysfs.Text(s.class("block", name), "device/state")}
	if path.IsDown() {
		path.Session, _ = s.SessionOf(name)
	}
	return path
}
