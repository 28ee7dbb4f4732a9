package mounts

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

func TestLayouts(t *testing.T) {
	const csi, disk, device = "plugins/kubernetes.io/csi/", "8:16 /", "0:5 /rbd3"
	var table strings.Builder
	var want []string
	for i, mount := range [][3]string{
		{disk, "pods/u1/volumes/kubernetes.io~csi/pv-1/mount", "published u1 pv-1 kubernetes.io/csi 8:16"},
		{"0:40 /", "pods/u1/volumes/kubernetes.io~secret/tls", "published u1 tls kubernetes.io/secret 0:40"},
		{"0:41 /", "pods/u1/volumes/kubernetes.io~secret/tls/mount", ""},
		{"8:16 /a", "pods/u1/volume-subpaths/pv-1/app/0", "subpath u1 pv-1  8:16"},
		{disk, csi + "rbd.csi.ceph.com/ab12/globalmount/0001-handle", "staged  pv-1 kubernetes.io/csi 8:16"},
		{"8:32 /", csi + "ebs.csi.aws.com/cd34/globalmount", "staged   kubernetes.io/csi 8:32"},
		{"8:48 /", csi + "pv/pv-2/globalmount", "staged  pv-2 kubernetes.io/csi 8:48"},
		{"8:64 /", "plugins/kubernetes.io/rbd/mounts/kube-image-db", "staged   kubernetes.io/rbd 8:64"},
		{"8:64 /", "plugins/kubernetes.io/iscsi/iface-default/10.0.0.5:3260-iqn.a-lun-1", "staged   kubernetes.io/iscsi 8:64"},
		{"8:64 /", "plugins/kubernetes.io/fc/500a0981-lun-1", "staged   kubernetes.io/fc 8:64"},
		{device, csi + "volumeDevices/staging/pv-3/0001-handle", "staged  pv-3 kubernetes.io/csi 254:48"},
		{device, csi + "volumeDevices/publish/pv-3/u2", "block u2 pv-3 kubernetes.io/csi 254:48"},
		{device, csi + "volumeDevices/pv-3/dev/u2", "block u2 pv-3 kubernetes.io/csi 254:48"},
		{device, "plugins/kubernetes.io/local-volume/volumeDevices/pv-4/u3", "block u3 pv-4 kubernetes.io/local-volume 254:48"},
		{disk, "../kubelet2/pods/u1/volumes/kubernetes.io~secret/other", ""},
	} {
		fmt.Fprintf(&table, "%d 1 %s %s rw - tmpfs none rw\n", i+2, mount[0], strings.Replace("/kubelet/"+mount[1], "/kubelet/..", "", 1))
		if mount[2] != "" {
			want = append(want, mount[2])
		}
	}
	root := tree(t, map[string]string{"proc/1/mountinfo": table.String(), "sys/class/block/rbd3/dev": "254:48\n"})

	var got []string
	for _, v := range NewProbe(&probe.Env{HostRoot: root}).observe(booted, facts.Kubelet{Dir: "/kubelet"}, nil, nil).Volumes {
		kind := []string{"published", "block", "subpath", "staged"}[v.Kind]
		got = append(got, strings.Join([]string{kind, v.PodDirUID, v.Name, v.Plugin, v.Device.String()}, " "))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
