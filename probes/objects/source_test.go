package objects

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestTheSourceOfAVolume(t *testing.T) {
	secret := facts.Object{Resource: facts.Secrets, Namespace: "shop", Name: "login"}
	for spec, want := range map[string]facts.VolumeSource{
		`nfs: {server: "2001:db8::5", path: /a}`:                                     {Protocol: facts.NFS, Server: "2001:db8::5", Share: "[2001:db8::5]:/a"},
		`csi: {driver: nfs.csi.k8s.io, volumeAttributes: {server: filer, share: a}}`: {Protocol: facts.NFS, Server: "filer", Share: "filer:/a"},
		`csi: {driver: smb.csi.k8s.io, volumeAttributes: {source: //filer/a}, nodeStageSecretRef: {namespace: shop, name: login}}`: {
			Protocol: facts.SMB, Server: "filer", Share: "//filer/a", Secret: secret,
		},
		`claimRef: {namespace: shop}, iscsi: {targetPortal: p, portals: ["q:3261"], iqn: iqn.a, lun: 0, secretRef: {name: login}}`: {
			Protocol: facts.ISCSI, Portals: []string{"p:3260", "q:3261"}, Target: "iqn.a", LUN: "0", Secret: secret,
		},
		`local: {path: /mnt/disk}`:       {},
		`csi: {driver: ebs.csi.aws.com}`: {},
	} {
		var volume corev1.PersistentVolume
		if err := yaml.UnmarshalStrict([]byte("spec: {"+spec+"}"), &volume); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, Describe(&volume).Source); diff != "" {
			t.Errorf("%s (-want +got):\n%s", spec, diff)
		}
	}
}

func TestHowFarAResizeHasCome(t *testing.T) {
	at := func(minute int) time.Time { return time.Date(2030, 1, 2, 3, minute, 0, 0, time.UTC) }
	const resizing = `{type: Resizing, lastTransitionTime: "2030-01-02T03:01:00Z"}`
	for conditions, want := range map[string]facts.Resize{
		"":       {Step: facts.ResizeUntouched, Since: at(0)},
		resizing: {Step: facts.ResizeAtController, Since: at(1)},
		resizing + `, {type: ControllerResizeError, message: quota, lastTransitionTime: "2030-01-02T03:02:00Z"}`: {Step: facts.ResizeAtController, Since: at(1), Error: "quota"},
		`{type: FileSystemResizePending, lastTransitionTime: "2030-01-02T03:03:00Z"}, ` + resizing:               {Step: facts.ResizeAtNode, Since: at(3)},
	} {
		var claim corev1.PersistentVolumeClaim
		if err := yaml.UnmarshalStrict([]byte(`
metadata: {managedFields: [{time: "2030-01-02T03:00:00Z"}, {subresource: status, time: "2030-01-02T03:09:00Z"}]}
spec: {resources: {requests: {storage: 2Gi}}}
status: {phase: Bound, capacity: {storage: 1Gi}, conditions: [`+conditions+`]}`), &claim); err != nil {
			t.Fatal(err)
		}
		want.Has, want.Wanted = "1Gi", "2Gi"
		if diff := cmp.Diff(want, ResizeOf(&claim)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", conditions, diff)
		}
		if claim.Status.Capacity = claim.Spec.Resources.Requests; ResizeOf(&claim) != (facts.Resize{}) {
			t.Errorf("%s: a claim that has its size is still growing", conditions)
		}
	}
}
