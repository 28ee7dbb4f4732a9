package cluster

import (
	"testing"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

func TestTheSuggestedBudgetSelectsOnlyTheAttacher(t *testing.T) {
	for name, test := range map[string]struct{ attacher, neighbour, want string }{
		"ceph-csi's chart": {
			"app=ceph-csi-rbd,chart=ceph-csi-rbd-3.14.0,component=provisioner,heritage=Helm,release=ceph,pod-template-hash=h",
			"app=ceph-csi-rbd,chart=ceph-csi-rbd-3.14.0,component=nodeplugin,heritage=Helm,release=ceph",
			"--selector app=ceph-csi-rbd,component=provisioner,release=ceph --max",
		},
		"EBS": {
			"app=ebs-csi-controller,app.kubernetes.io/name=aws-ebs-csi-driver,app.kubernetes.io/version=1.19.0,pod-template-hash=h",
			"app=ebs-csi-node,app.kubernetes.io/name=aws-ebs-csi-driver,app.kubernetes.io/version=1.19.0",
			"--selector app=ebs-csi-controller,app.kubernetes.io/name=aws-ebs-csi-driver --max",
		},
		"a node plugin with the same labels":   {"app=disk,pod-template-hash=h", "app=disk,pod-template-generation=1", "--selector app=disk,pod-template-hash --max"},
		"a StatefulSet with the same labels":   {"app=disk,statefulset.kubernetes.io/pod-name=ctl-0", "app=disk", "a label that no others have"},
		"another Deployment with those labels": {"app=disk,pod-template-hash=h", "app=disk,pod-template-hash=i", "a label that no others have"},
		"no label that lasts":                  {"pod-template-hash=h", "app=web", "a label that no others have"},
	} {
		parse := func(text string) labels.Set {
			set, err := labels.ConvertSelectorToLabelsMap(text)
			if err != nil {
				t.Fatal(err)
			}
			return set
		}
		a := newAttacher(time.Second, 2)
		a.Budgets, a.Neighbours = all[policyv1.PodDisruptionBudget](), []labels.Set{parse(test.neighbour)}
		for i := range a.Pods.Items {
			a.Pods.Items[i].Labels, a.Pods.Items[i].OwnerReferences = parse(test.attacher), []metav1.OwnerReference{{Kind: "ReplicaSet", Name: "ctl-h", Controller: new(true)}}
		}
		wantText(t, name, survey(func(s *Storage) { s.Attachers = []Attacher{a} }), test.want)
	}
}
