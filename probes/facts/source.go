package facts

import (
	"net"
	"strings"
)

// Protocol is how a node reaches a volume's storage. It is empty if that is not known.
type Protocol string

// The protocols. Any other network filesystem goes by its type in the mount table.
const (
	NFS          Protocol = "NFS"
	SMB          Protocol = "SMB"
	CephFS       Protocol = "CephFS"
	ISCSI        Protocol = "iSCSI"
	FibreChannel Protocol = "Fibre Channel"
)

// IsShare reports whether the volume is a network filesystem, which has no device and is never attached.
func (p Protocol) IsShare() bool { return p == NFS || p == SMB || p == CephFS }

// VolumeSource is where a volume's data lives, as its spec or a command gives it. Its texts are fit to quote, and any may be empty.
type VolumeSource struct {
	Protocol Protocol
	// Server is the host of a Share, which reads "SERVER:/PATH" or "//SERVER/NAME".
	Server, Share string
	// Portals are HOST:PORT. Initiator is set if the volume does not use the node's own name.
	Portals                []string
	Target, LUN, Initiator string
	// Device is the path or the WWID by which the node finds the disk.
	Device string
	// Secret has the credentials.
	Secret Object
}

// ShareOf reads the type and the source of a network filesystem, as mount takes them.
func ShareOf(fsType, source string) VolumeSource {
	share := VolumeSource{Protocol: Protocol(fsType), Share: source}
	switch fsType {
	case "nfs", "nfs4":
		share.Protocol = NFS
	case "cifs", "smb3":
		share.Protocol, source = SMB, strings.TrimPrefix(strings.ReplaceAll(source, `\`, "/"), "//")
	case "ceph": // From Linux 5.17 it may read "USER@CLUSTER.FILESYSTEM=/PATH".
		share.Protocol, source = CephFS, source[strings.IndexByte(source, '@')+1:]
	}
	server, _, _ := strings.Cut(source, "/")
	if share.Server = strings.TrimRight(server, ":="); strings.HasSuffix(share.Server, "]") {
		share.Server = strings.Trim(share.Server, "[]")
	}
	return share
}

// ServerKey is the same for the shares that are likely to fail together.
func (s VolumeSource) ServerKey() string { return string(s.Protocol) + " " + s.Server }

// Portal gives an iSCSI portal as HOST:PORT. It takes any of the forms that Kubernetes and iscsiadm use.
func Portal(text string) string {
	const defaultPort = "3260"
	address, _, _ := strings.Cut(text, ",")
	if _, _, err := net.SplitHostPort(address); err == nil {
		return address
	}
	return net.JoinHostPort(strings.Trim(address, "[]"), defaultPort)
}
