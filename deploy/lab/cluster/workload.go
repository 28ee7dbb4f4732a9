package cluster

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
)

// CoreType is the TypeMeta of a kind in the core API group.
func CoreType(kind string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: "v1", Kind: kind} }

func storage(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: "storage.k8s.io/v1", Kind: kind}
}

// Pod describes an idle pod on this worker, with one volume at /data.
func (w *Worker) Pod(name string, volume corev1.VolumeSource) *corev1.Pod {
	return &corev1.Pod{
		TypeMeta:   CoreType("Pod"),
		ObjectMeta: metav1.ObjectMeta{Namespace: w.Name, Name: name},
		Spec: corev1.PodSpec{
			NodeName:                      w.Name,
			DNSPolicy:                     corev1.DNSDefault,
			TerminationGracePeriodSeconds: new(int64(1)),
			Volumes:                       []corev1.Volume{{Name: "data", VolumeSource: volume}},
			Containers: []corev1.Container{{
				Name:            "app",
				Image:           WorkloadImage,
				ImagePullPolicy: corev1.PullNever,
				VolumeMounts:    []corev1.VolumeMount{{Name: "data", MountPath: "/data"}},
			}},
		},
	}
}

// BlockPod is like Pod, with a raw block volume at /dev/data.
func (w *Worker) BlockPod(name string, volume corev1.VolumeSource) *corev1.Pod {
	pod := w.Pod(name, volume)
	app := &pod.Spec.Containers[0]
	app.VolumeMounts, app.VolumeDevices = nil, []corev1.VolumeDevice{{Name: "data", DevicePath: "/dev/data"}}
	return pod
}

// ConfigMap describes a ConfigMap in the worker's namespace, and a volume of it.
func (w *Worker) ConfigMap(name string) (*corev1.ConfigMap, corev1.VolumeSource) {
	return &corev1.ConfigMap{TypeMeta: CoreType("ConfigMap"), ObjectMeta: metav1.ObjectMeta{Namespace: w.Name, Name: name}},
		corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}}
}

// StorageClass describes a class for which nothing provisions volumes.
func StorageClass(name string, binding storagev1.VolumeBindingMode) *storagev1.StorageClass {
	return &storagev1.StorageClass{
		TypeMeta: storage("StorageClass"), ObjectMeta: metav1.ObjectMeta{Name: name},
		Provisioner: "kubernetes.io/no-provisioner", VolumeBindingMode: &binding,
	}
}

// Affinity confines a volume to the nodes on which a label has one of the values.
func Affinity(label string, values ...string) *corev1.VolumeNodeAffinity {
	return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: label, Operator: corev1.NodeSelectorOpIn, Values: values}},
	}}}}
}

// ClaimOptions shape a claim and its volume. With none, it is a filesystem of no class that any node may use.
type ClaimOptions struct {
	Affinity     *corev1.VolumeNodeAffinity
	Block        bool
	StorageClass string
	MountOptions []string
	// Ephemeral leaves the claim to be made from a template in the pod's spec, and so waits for nothing.
	Ephemeral bool
}

// Claim is ClaimWith for a filesystem that only this worker may use.
func (w *Worker) Claim(ctx context.Context, name string, source corev1.PersistentVolumeSource, mountOptions ...string) (corev1.VolumeSource, error) {
	return w.ClaimWith(ctx, name, source, ClaimOptions{Affinity: Affinity(corev1.LabelHostname, w.Name), MountOptions: mountOptions})
}

// ClaimWith makes the PersistentVolume pv-WORKER-NAME and a claim, waits until they are bound, and returns a volume of it.
func (w *Worker) ClaimWith(ctx context.Context, name string, source corev1.PersistentVolumeSource, options ClaimOptions) (corev1.VolumeSource, error) {
	volumeMode := corev1.PersistentVolumeFilesystem
	if options.Block {
		volumeMode = corev1.PersistentVolumeBlock
	}
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	modes := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	volume := &corev1.PersistentVolume{
		TypeMeta:   CoreType("PersistentVolume"),
		ObjectMeta: metav1.ObjectMeta{Name: "pv-" + w.Name + "-" + name},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: source, Capacity: size, AccessModes: modes, VolumeMode: &volumeMode,
			StorageClassName: options.StorageClass, MountOptions: options.MountOptions, NodeAffinity: options.Affinity,
		},
	}
	claim := &corev1.PersistentVolumeClaim{
		TypeMeta:   CoreType("PersistentVolumeClaim"),
		ObjectMeta: metav1.ObjectMeta{Namespace: w.Name, Name: name},
		Spec: corev1.PersistentVolumeClaimSpec{
			VolumeName: volume.Name, StorageClassName: &options.StorageClass, AccessModes: modes, VolumeMode: &volumeMode,
			Resources: corev1.VolumeResourceRequirements{Requests: size},
		},
	}
	if options.Ephemeral {
		template := &corev1.PersistentVolumeClaimTemplate{Spec: claim.Spec}
		return corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{VolumeClaimTemplate: template}}, w.Cluster.Create(ctx, volume)
	}
	err := w.Cluster.Create(ctx, volume, claim)
	if err == nil {
		err = lab.Await(ctx, func(ctx context.Context) error {
			err := w.Cluster.Get(ctx, "/api/v1/namespaces/"+w.Name+"/persistentvolumeclaims/"+name, claim)
			if err == nil && claim.Status.Phase != corev1.ClaimBound {
				return fmt.Errorf("claim %s is %s", name, claim.Status.Phase)
			}
			return err
		})
	}
	return corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}, err
}

// CSIDriverObject describes a CSIDriver in the API version that the cluster serves.
func (c *Cluster) CSIDriverObject(name string, spec storagev1.CSIDriverSpec) *storagev1.CSIDriver {
	object := &storagev1.CSIDriver{TypeMeta: storage("CSIDriver"), ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
	if c.Release.Minor < 18 {
		object.APIVersion += "beta1"
	}
	return object
}

// StartClients creates two pods that need the API to mount their volumes: db-0 has a claim, and web-0 a ConfigMap.
func (w *Worker) StartClients(ctx context.Context) error {
	claim, err := w.Claim(ctx, "db", corev1.PersistentVolumeSource{
		HostPath: &corev1.HostPathVolumeSource{Path: "/var/lib/db", Type: new(corev1.HostPathDirectoryOrCreate)},
	})
	if err != nil {
		return err
	}
	configMap, config := w.ConfigMap("web")
	return w.Cluster.Create(ctx, configMap, w.Pod("db-0", claim), w.Pod("web-0", config))
}
