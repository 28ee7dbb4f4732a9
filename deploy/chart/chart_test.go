package chart

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodesleuth/nodesleuth/agent/config"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func want[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// load reads a config as the agent does.
func load(t *testing.T, text string) config.Config {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	loaded, err := config.Load(path)
	must(t, err)
	return loaded
}

func TestEachProfileHasOnlyWhatItUses(t *testing.T) {
	always := []string{
		"create events", "get events", "get nodes", "get services", "list pods", "patch events", "patch nodes/status",
		"watch endpoints", "watch leases", "watch pods",
	}
	lookups := []string{
		"get csidrivers", "get csinodes", "get persistentvolumeclaims", "get persistentvolumes", "get storageclasses", "get volumeattachments", "list events",
		"list volumeattachments",
	}
	everything := slices.Concat(lookups, []string{"create subjectaccessreviews"})
	for values, profile := range map[string]struct {
		off          []facts.ProbeName
		capabilities []corev1.Capability
		hostPID      bool
		grants       []string
	}{
		"profile: full":    {nil, []corev1.Capability{"BPF", "PERFMON", "SYS_PTRACE", "SYSLOG"}, true, everything},
		"profile: no-ebpf": {[]facts.ProbeName{facts.EBPFProbe}, []corev1.Capability{"SYS_PTRACE", "SYSLOG"}, true, everything},
		"profile: minimal": {[]facts.ProbeName{facts.EBPFProbe, facts.PtraceProbe, facts.AccessReviewsProbe}, []corev1.Capability{"SYSLOG"}, false, lookups},
		"{profile: minimal, config: {probes: {disable: [ebpf, kernelLog, storageLookups]}}}": {
			off: []facts.ProbeName{facts.EBPFProbe, facts.PtraceProbe, facts.AccessReviewsProbe, facts.KernelLogProbe, facts.StorageLookupsProbe},
		},
	} {
		t.Run(values, func(t *testing.T) {
			r := render(t, "1.34.3", values)
			want(t, "the probes that are off", load(t, r.config()).Disabled, profile.off)
			want(t, "the capabilities", *r.pod().Containers[0].SecurityContext.Capabilities, corev1.Capabilities{Add: profile.capabilities, Drop: []corev1.Capability{"ALL"}})
			want(t, "hostPID", r.pod().HostPID, profile.hostPID)
			want(t, "the RBAC", r.grants("nodesleuth"), slices.Sorted(slices.Values(slices.Concat(always, profile.grants))))
		})
	}
}

func TestEventsOnlyCanDoWithoutPatchingNodes(t *testing.T) {
	for values, patches := range map[string]bool{
		"config: {eventsOnly: true}":                                   true, // To remove the conditions that it had.
		"{config: {eventsOnly: true}, rbac: {patchNodeStatus: false}}": false,
		"rbac: null": true,
	} {
		want(t, values, slices.Contains(render(t, "1.34.3", values).grants("nodesleuth"), "patch nodes/status"), patches)
	}
}

func TestASlowScrapeIsWarnedOf(t *testing.T) {
	for interval, slow := range map[string]bool{"30s": false, "1m": false, "61s": true, "1h": true} {
		out, err := helm(t, "{metrics: {expose: true}, podMonitor: {enabled: true, interval: "+interval+"}}", "install", "--dry-run=client", "nodesleuth", "nodesleuth")
		must(t, err)
		want(t, interval, strings.Contains(out, "can flap"), slow)
	}
}

func TestEachVersionGetsWhatItKnows(t *testing.T) {
	type features struct{ Surge, Policy, AppArmorField, AppArmorAnnotation, RecursiveReadOnly bool }
	for kubernetes, expected := range map[string]features{
		"1.17.5":              {AppArmorAnnotation: true},
		"1.21.14":             {AppArmorAnnotation: true},
		"1.22.0":              {AppArmorAnnotation: true, Surge: true},
		"1.29.4":              {AppArmorAnnotation: true, Surge: true},
		"v1.30.4-eks-a737599": {Surge: true, Policy: true, AppArmorField: true, RecursiveReadOnly: true},
	} {
		r := render(t, kubernetes, "")
		set, container := r.daemonSet(), r.pod().Containers[0]
		want(t, kubernetes, features{
			Surge:              set.Spec.UpdateStrategy.RollingUpdate.MaxSurge != nil,
			Policy:             len(r.policies()) > 0,
			AppArmorField:      container.SecurityContext.AppArmorProfile != nil,
			AppArmorAnnotation: set.Spec.Template.Annotations["container.apparmor.security.beta.kubernetes.io/nodesleuth"] != "",
			RecursiveReadOnly:  container.VolumeMounts[1].RecursiveReadOnly != nil,
		}, expected)
	}
}

const everyValue = `
image: {repository: "example.com:5000/ops/nodesleuth", tag: v1, pullPolicy: Always}
imagePullSecrets: [{name: login}]
config:
  eventsOnly: true
  reasons: {MountHung: {eventAfter: 25s}}
  logRules: [{reason: Mine, pattern: mine, count: 2, clearAfter: 1m, message: it fails, next: mend it, owner: storage}]
extraArgs: [--log-level=debug]
extraCapabilities: [SYS_RESOURCE]
resources: {limits: {cpu: null, memory: 1Gi}}
nodeSelector: {pool: storage}
tolerations: [{key: storage, operator: Exists}]
podLabels: {team: ops}
podAnnotations: {note: "true"}
rollout: {batch: 3}
metrics: {port: 30000, expose: true}
podMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule: {enabled: true}
hostAgents: {enabled: true}
`

func TestValuesReachThePods(t *testing.T) {
	if out, err := helm(t, everyValue, "lint", "--strict", "--kube-version=1.34.3", "nodesleuth"); err != nil {
		t.Error(out)
	}
	r := render(t, "1.34.3", everyValue)
	agent := r.pod().Containers[0]
	for _, pod := range []corev1.PodSpec{r.pod(), r.job().Spec.Template.Spec} {
		want(t, "the image", pod.Containers[0].Image, "example.com:5000/ops/nodesleuth:v1")
		want(t, "the pull secrets", pod.ImagePullSecrets, []corev1.LocalObjectReference{{Name: "login"}})
		want(t, "the node selector", pod.NodeSelector, map[string]string{"kubernetes.io/os": "linux", "pool": "storage"})
	}
	want(t, "the arguments", agent.Args[2:], []string{"--metrics-address=:30000", "--log-level=debug"})
	want(t, "the liveness port", agent.LivenessProbe.HTTPGet.Port.IntValue(), 30000)
	want(t, "the limits", slices.Collect(maps.Keys(agent.Resources.Limits)), []corev1.ResourceName{"memory"})
	want(t, "the last capability", agent.SecurityContext.Capabilities.Add[4], "SYS_RESOURCE")
	want(t, "the tolerations", r.pod().Tolerations, []corev1.Toleration{{Key: "storage", Operator: "Exists"}})
	want(t, "the labels", r.daemonSet().Spec.Template.Labels, map[string]string{"app.kubernetes.io/name": "nodesleuth", "team": "ops"})
	want(t, "the surge", r.daemonSet().Spec.UpdateStrategy.RollingUpdate.MaxSurge.String(), "3")
	tuning := load(t, r.config()).Tuning
	want(t, "the config", []bool{tuning.EventsOnly, tuning.Reasons["MountHung"].EventAfter != nil}, []bool{true, true})

	digest := "sha256:" + strings.Repeat("0", 64)
	r = render(t, "1.34.3", "{image: {digest: '"+digest+"'}, rollout: {surge: false}, admissionPolicy: {enabled: false}}")
	want(t, "the image", r.pod().Containers[0].Image, "registry.invalid/nodesleuth@"+digest)
	want(t, "maxUnavailable", r.daemonSet().Spec.UpdateStrategy.RollingUpdate.MaxUnavailable.String(), "10%")
	want(t, "the policies", len(r.policies()), 0)
}

func TestANewPodCanStartBesideTheOldInAnIncident(t *testing.T) {
	set := render(t, "1.34.3", everyValue).daemonSet()
	pod := set.Spec.Template.Spec
	if agent := pod.Containers[0]; set.Spec.MinReadySeconds != 0 || agent.StartupProbe != nil || agent.Lifecycle.PostStart == nil {
		t.Error("only a postStart hook holds a new pod back without stalling the rollout, or failing when the kubelet restarts")
	}
	for _, volume := range pod.Volumes {
		if volume.HostPath == nil && volume.DownwardAPI == nil {
			t.Errorf("the volume %s needs the API", volume.Name)
		}
	}
	if agent := pod.Containers[0]; len(agent.Ports) > 0 || agent.ReadinessProbe != nil {
		t.Errorf("a port keeps the new pod off the node, and the old agent would answer for its readiness: %+v", agent)
	}
}

func TestHostAgentsNeedNoPods(t *testing.T) {
	r := render(t, "1.34.3", "{hostAgents: {enabled: true}, daemonSet: {enabled: false}}")
	for key := range r.objects {
		if kind, _, _ := strings.Cut(key, " "); kind == "DaemonSet" || kind == "Job" {
			t.Errorf("it has %s", key)
		}
	}
	bindings := append(all[rbacv1.RoleBinding](r, "RoleBinding"), only[rbacv1.RoleBinding](r, "ClusterRoleBinding"))
	want(t, "the bindings", len(bindings), 3)
	for _, binding := range bindings {
		want(t, "the subjects", binding.Subjects, []rbacv1.Subject{
			{Kind: "ServiceAccount", Name: "nodesleuth", Namespace: "sleuths"}, {APIGroup: rbacv1.GroupName, Kind: "Group", Name: "nodesleuth:hosts"},
		})
	}
}

func TestThePolicyKnowsEveryCondition(t *testing.T) {
	var got []diagnose.Condition
	for _, policy := range render(t, "1.34.3", "").policies() {
		for _, variable := range policy.Spec.Variables {
			if variable.Name == "own" {
				must(t, yaml.Unmarshal([]byte(variable.Expression), &got))
			}
		}
	}
	want(t, "the policy's conditions", got, slices.Sorted(slices.Values(diagnose.Conditions())))
}

func TestThePrometheusRuleIsTheRuleFile(t *testing.T) {
	var rule struct{ Spec map[string]any }
	var file map[string]any
	must(t, yaml.Unmarshal([]byte(render(t, "1.34.3", everyValue).objects["PrometheusRule sleuths/nodesleuth"]), &rule))
	must(t, yaml.Unmarshal([]byte(read(t, "../monitoring/alerts.yaml")), &file))
	want(t, "the rules; run make generate", rule.Spec, file)
}

func TestThePodMonitorFindsThePort(t *testing.T) {
	var monitor struct {
		Spec struct {
			PodMetricsEndpoints []struct {
				Relabelings []struct{ Regex, TargetLabel, Replacement string }
			}
		}
	}
	must(t, yaml.Unmarshal([]byte(render(t, "1.34.3", everyValue).objects["PodMonitor sleuths/nodesleuth"]), &monitor))
	for ip, expected := range map[string]string{"192.0.2.1": "192.0.2.1:30000", "2001:db8::1": "[2001:db8::1]:30000"} {
		var got []string
		for _, step := range monitor.Spec.PodMetricsEndpoints[0].Relabelings {
			// Prometheus anchors the pattern, and expands as Go does.
			if pattern := regexp.MustCompile("^(?:" + step.Regex + ")$"); step.TargetLabel == "__address__" && pattern.MatchString(ip) {
				got = append(got, pattern.ReplaceAllString(ip, step.Replacement))
			}
		}
		want(t, "the target", got, []string{expected})
	}
}

func TestABadValueIsNamed(t *testing.T) {
	for values, cause := range map[string]string{
		"profil: full":                             "'profil' not allowed",
		"profile: tiny":                            "'full', 'no-ebpf', 'minimal'",
		"image: {repository: a/b:v1}":              "/image/repository",
		"image: {tag: 1.10}":                       "/image/tag",
		"imagePullSecrets: [login]":                "/imagePullSecrets/0",
		"config: {eventOnly: true}":                "'eventOnly' not allowed",
		"config: {probes: {disable: [bpf]}}":       "/config/probes/disable/0",
		"config: {reasons: {A: {eventAfter: 30}}}": "/config/reasons/A/eventAfter",
		"extraArgs: [--metrics-address=]":          "/extraArgs/0",
		"resources: {limits: {memory: 1GB}}":       "/resources/limits/memory",
		"podLabels: {app.kubernetes.io/name: x}":   "app.kubernetes.io/name",
		"rollout: {batch: 0}":                      "/rollout/batch",
		"metrics: {port: 0}":                       "/metrics/port",
		"podMonitor: {enabled: true}":              "needs metrics.expose=true",

		"config: {reasons: {MountHang: {enabled: false}}}": `there is no reason "MountHang"`,
		"config: {logRules: [{reason: A, patern: a}]}":     "'patern' not allowed",
		"metrics: {port: 20261}":                           "the agent's state port",
		"rbac: {patchNodeStatus: false}":                   "needs config.eventsOnly=true",
	} {
		if out, err := helm(t, values, "template", "nodesleuth"); err == nil || !strings.Contains(out, cause) {
			t.Errorf("%s: got %v, want %q in: %s", values, err, cause, out)
		}
	}
}
