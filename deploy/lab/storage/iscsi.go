package storage

import (
	"context"

	corev1 "k8s.io/api/core/v1"
)

// Target is an iSCSI target with an empty disk as LUN 1.
type Target struct {
	// Name is its IQN.
	Name string

	server *Server
	id     int32
}

// AddTarget makes a target that admits no initiator.
func (s *Server) AddTarget(ctx context.Context, name string) (Target, error) {
	t := Target{Name: "iqn.2020-01.invalid.lab.storage:" + name, server: s, id: s.targets.Add(1)}
	return t, s.script(ctx, `systemctl start tgt
		truncate -s 64M /srv/%s.img
		tgtadm --mode target --op new --tid %d --targetname %s
		tgtadm --mode logicalunit --op new --tid %[2]d --lun 1 --backing-store /srv/%[1]s.img`, name, t.id, t.Name)
}

// Admit lets an initiator log in.
func (t Target) Admit(ctx context.Context, initiator string) error {
	return t.server.script(ctx, "tgtadm --mode target --op bind --tid %d --initiator-name %s", t.id, initiator)
}

// RequireCHAP makes the target ask for the Password, of a user that has the target's name.
func (t Target) RequireCHAP(ctx context.Context) error {
	return t.server.script(ctx, `tgtadm --mode account --op new --user %s --password %s
		tgtadm --mode account --op bind --tid %d --user %[1]s`, t.Name, Password, t.id)
}

// Source describes a LUN for the kubelet's own iSCSI plugin. With several portals, it waits for a multipath map.
func (t Target) Source(lun int32, portal string, others ...string) corev1.PersistentVolumeSource {
	return corev1.PersistentVolumeSource{ISCSI: &corev1.ISCSIPersistentVolumeSource{TargetPortal: portal, Portals: others, IQN: t.Name, Lun: lun, FSType: "ext4"}}
}
