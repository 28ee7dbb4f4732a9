package chart

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// rendering is what helm template printed, by "KIND NAMESPACE/NAME".
type rendering struct {
	t       *testing.T
	objects map[string]string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

// helm takes values as YAML. With an error, the output is what helm complained of.
func helm(t *testing.T, values string, args ...string) (string, error) {
	t.Helper()
	if _, err := exec.LookPath("helm"); err != nil && os.Getenv("CI") == "" {
		fmt.Printf("LEFT OUT: %s: helm is not on PATH; make test installs it\n", t.Name())
		t.SkipNow()
	}
	cmd := exec.CommandContext(t.Context(), "helm", append(args, "--namespace=sleuths", "--values=-")...)
	var complaints strings.Builder
	cmd.Stdin, cmd.Stderr = strings.NewReader(values), &complaints
	out, err := cmd.Output()
	if err != nil {
		return string(out) + complaints.String(), err
	}
	return string(out), nil
}

func render(t *testing.T, kubernetes, values string) rendering {
	t.Helper()
	out, err := helm(t, values, "template", "any-name", "nodesleuth", "--kube-version="+kubernetes)
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return parse(t, out)
}

func parse(t *testing.T, manifest string) rendering {
	t.Helper()
	r := rendering{t, map[string]string{}}
	for document := range strings.SplitSeq(manifest, "\n---\n") {
		var head metav1.PartialObjectMetadata
		must(t, yaml.Unmarshal([]byte(document), &head))
		r.objects[head.Kind+" "+head.Namespace+"/"+head.Name] = document
	}
	return r
}

// all decodes the objects of a kind, and refuses a field that is unknown or repeated.
func all[T any](r rendering, kind string) (objects []T) {
	r.t.Helper()
	for key, document := range r.objects {
		if strings.HasPrefix(key, kind+" ") {
			var object T
			must(r.t, yaml.UnmarshalStrict([]byte(document), &object))
			objects = append(objects, object)
		}
	}
	return objects
}

func only[T any](r rendering, kind string) T {
	r.t.Helper()
	objects := all[T](r, kind)
	if len(objects) != 1 {
		r.t.Fatalf("there are %d of %s", len(objects), kind)
	}
	return objects[0]
}

func (r rendering) daemonSet() appsv1.DaemonSet { return only[appsv1.DaemonSet](r, "DaemonSet") }
func (r rendering) pod() corev1.PodSpec         { return r.daemonSet().Spec.Template.Spec }
func (r rendering) job() batchv1.Job            { return only[batchv1.Job](r, "Job") }

func (r rendering) policies() []admissionv1.ValidatingAdmissionPolicy {
	return all[admissionv1.ValidatingAdmissionPolicy](r, "ValidatingAdmissionPolicy")
}

func (r rendering) config() string {
	return r.daemonSet().Spec.Template.Annotations["nodesleuth.io/config"]
}

// grants lists "VERB RESOURCE" for the roles of a name.
func (r rendering) grants(name string) (grants []string) {
	for _, role := range append(all[rbacv1.Role](r, "Role"), all[rbacv1.Role](r, "ClusterRole")...) {
		for _, rule := range role.Rules {
			for _, resource := range rule.Resources {
				for _, verb := range rule.Verbs {
					if role.Name == name {
						grants = append(grants, verb+" "+resource)
					}
				}
			}
		}
	}
	slices.Sort(grants)
	return grants
}
