package chart

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestTheHistoryIsTheOnlyMountThatCanBeWritten(t *testing.T) {
	onHost := func(path string) corev1.VolumeSource {
		return corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path, Type: new(corev1.HostPathDirectoryOrCreate)}}
	}
	for values, source := range map[string]corev1.VolumeSource{
		"profile: full":                         onHost("/var/lib/nodesleuth"),
		"profile: minimal":                      onHost("/var/lib/nodesleuth"),
		"history: null":                         onHost("/var/lib/nodesleuth"),
		"history: {hostPath: /data/nodesleuth}": onHost("/data/nodesleuth"),
		"history: {hostPath: ''}":               {EmptyDir: &corev1.EmptyDirVolumeSource{}},
	} {
		pod := render(t, "1.34.3", values).pod()
		writable := slices.DeleteFunc(pod.Containers[0].VolumeMounts, func(mount corev1.VolumeMount) bool { return mount.ReadOnly })
		want(t, values, writable, []corev1.VolumeMount{{Name: "history", MountPath: "/var/lib/nodesleuth"}})
		want(t, values, slices.DeleteFunc(pod.Volumes, func(volume corev1.Volume) bool { return volume.Name != "history" }), []corev1.Volume{{Name: "history", VolumeSource: source}})
	}
}

// A mount of a directory above the kubelet's would keep every volume busy.
func TestTheHistoryTakesOnlyADirectoryOfItsOwn(t *testing.T) {
	for _, path := range []string{"/", "/var/lib", "/var/lib/kubelet", "/var/lib/nodesleuth/..", "nodesleuth", "/a b/nodesleuth"} {
		if out, err := helm(t, "history: {hostPath: '"+path+"'}", "template", "nodesleuth"); err == nil || !strings.Contains(out, "/history/hostPath") {
			t.Errorf("%s: got %v: %s", path, err, out)
		}
	}
}
