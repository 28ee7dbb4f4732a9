package cluster

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestAMigratedVolumeHasAnAttacher(t *testing.T) {
	for name, test := range map[string]struct{ release, annotations, want string }{
		"not migrated":      {"v1.17.5", ``, ""},
		"by its annotation": {"v1.21.0", `"pv.kubernetes.io/migrated-to": "ebs.csi.aws.com"`, "ebs.csi.aws.com"},
		"by the version":    {"v1.26.0", ``, "ebs.csi.aws.com"},
	} {
		s := newAPIServer()
		s.objects["/version"] = `{"gitVersion": "` + test.release + `"}`
		s.objects["/api/v1/persistentvolumes/pv-1"] = `{"metadata": {"name": "pv-1", "annotations": {` + test.annotations + `}},
			"spec": {"awsElasticBlockStore": {"volumeID": "aws://eu-1a/vol-1"}}}`
		s.lists["/apis/storage.k8s.io/v1/volumeattachments"] = nil
		view, err := s.client(t).Volume(t.Context(), "shop", "pv/pv-1", nil)
		must(t, err)
		if query := view.Query(); view.Driver() != test.want || query.Driver != test.want || (view.Attacher != nil) != (test.want != "") || (query.Handle == "vol-1") != (test.want != "") {
			t.Errorf("%s: the driver is %q, the query %+v, and the attacher %+v", name, view.Driver(), query, view.Attacher)
		}
	}
}

func TestTwoLUNsBehindOnePortAreTwoVolumes(t *testing.T) {
	byLUN, byID := &corev1.FCVolumeSource{TargetWWNs: []string{"a", "b"}, Lun: new(int32(1))}, &corev1.FCVolumeSource{WWIDs: []string{"36001"}}
	for name, want := range map[corev1.UniqueVolumeName]*corev1.FCVolumeSource{
		"kubernetes.io/fc/[b a]:1": byLUN, "kubernetes.io/fc/[a b]:11": nil, "kubernetes.io/fc/[a b]:2": nil,
		"kubernetes.io/fc/[36001]": byID, "kubernetes.io/fc/[360012]": nil,
	} {
		for _, source := range []*corev1.FCVolumeSource{byLUN, byID} {
			volume := new(corev1.PersistentVolume)
			volume.Spec.FC = source
			if got := (Chain{Volume: Object[corev1.PersistentVolume]{Value: volume}}).isCalled(name); got != (source == want) {
				t.Errorf("%+v is called %s: %t", source, name, got)
			}
		}
	}
}
