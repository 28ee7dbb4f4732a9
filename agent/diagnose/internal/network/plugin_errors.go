package network

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const readPluginLog = "read the log of the network plugin's pod on this node."

// A pluginError is a kind of error. In its texts, $1 and $2 stand for the pattern's groups.
type pluginError struct {
	pattern         *regexp.Regexp
	why, next, then string
	// restart says that the remedy is to restart the plugin's pod. ofPod marks an error that does not come from the node.
	restart, ofPod bool
	risky          []rule.Step
}

const reinstall = "read the log of the network plugin's pod on this node, which usually installs that binary as it starts."

var pluginErrors = sync.OnceValue(func() []pluginError {
	return []pluginError{
		{
			pattern: regexp.MustCompile(`failed to find plugin "([\w.-]+)" in path \[([\w./ -]+)\]`), why: "the binary $1 is missing from $2",
			next: "put $1 in $2.",
			then: "The standard plugins come from the package kubernetes-cni or containernetworking-plugins, and any other from its own pod as that starts.",
		},
		{pattern: regexp.MustCompile(`fork/exec (/[\w./-]+): (?:exec format error|permission denied|no such file)`), why: "the binary $1 cannot be run", next: reinstall, restart: true},
		{
			pattern: regexp.MustCompile(`\bUnauthorized\b|token (?:has |is )?expired|client to provide credentials|certificate has expired`), why: "its credentials have expired or are refused",
			next: "check the node's clock, and read the log of the network plugin's pod here, which should renew the kubeconfig in /etc/cni/net.d.", restart: true,
		},
		{
			pattern: regexp.MustCompile(`"?([\w.-]+)"? already has an IP address different from ([0-9a-f.:/]+)`), why: "the bridge $1 still has an old address, and not $2",
			next:  "compare the bridge (ip address show $1) with the Node's podCIDR.",
			then:  "Drain the node before you delete the bridge, which the plugin then makes again.",
			risky: []rule.Step{deleteBridge},
		},
		{
			pattern: regexp.MustCompile(`dial (?:unix (/[\w./-]+)|tcp ((?:127\.0\.0\.1|\[::1\]|localhost):\d+)): connect: (?:connection refused|no such file)`),
			why:     "its daemon does not listen on $1$2", next: "see why the network plugin's pod on this node is not running.",
		},
		{
			pattern: regexp.MustCompile(`(?i)Cilium API client timeout|unable to connect to Cilium|failed to send CNI request`),
			why:     "its daemon does not answer", next: "see why the network plugin's pod on this node is not ready.",
		},
		{
			pattern: regexp.MustCompile(`(/run/flannel/subnet\.env|/var/lib/calico/nodename): no such file`), why: "its daemon has not written $1",
			next: "see why the network plugin's pod is not running on this node.",
			then: "If that plugin was uninstalled, its file in /etc/cni/net.d is left over.",
		},
		{
			pattern: regexp.MustCompile(`dial tcp ([0-9a-f.:\[\]]+): (?:i/o timeout|connect: )`), why: "it cannot connect to $1",
			next: "check the node's route to $1, kube-proxy if that is a Service's address, and any proxy in the runtime's environment.",
		},
		{
			pattern: regexp.MustCompile(`incompatible CNI versions|unsupported CNI result version`), why: "it does not support the cniVersion of its configuration",
			next: "upgrade the binaries in /opt/cni/bin, or lower cniVersion in /etc/cni/net.d.",
		},
		{
			pattern: regexp.MustCompile(`GetNetworkDelegates: |cannot find a network-attachment-definition`), why: "it cannot load a network that the pod names", ofPod: true,
			next: "check the annotation k8s.v1.cni.cncf.io/networks, and that each NetworkAttachmentDefinition exists in the pod's namespace.",
		},
	}
})

var restartPlugin = rule.Step{
	ID: "restart-network-plugin", Risk: rule.RiskDisruption, RunbookOnly: true,
	Text: "Deleting the network plugin's pod makes it write its credentials and binaries again, but with some plugins it interrupts the node's traffic.",
}

var deleteBridge = rule.Step{
	ID: "delete-bridge", Risk: rule.RiskDisruption, RunbookOnly: true, Text: "Deleting the bridge cuts off every pod that is still on it, until that pod is made again.",
}

var (
	// pluginType is libcni's, from containerd 1.6 and CRI-O 1.22. A plugin that delegates has its delegate's after its own.
	pluginType = regexp.MustCompile(`plugin type="([\w.-]+)"`)
	// pluginWord finds the plugin in an older runtime's error.
	pluginWord = regexp.MustCompile(`\b(?:Cilium|Multus)\b|/(?:flannel|calico)/`)
	// lostResult is libcni's own error, before it calls any plugin.
	lostResult = regexp.MustCompile(`cached result: decoding version from network config: unexpected end of JSON input`)
	// wrappers is all that comes before a plugin's own words.
	wrappers = regexp.MustCompile(`^.*(?:failed \((?:add|delete)\)|" network|for sandbox): `)
)

// pluginOf is empty if the error does not name the plugin.
func pluginOf(text string) string {
	if all := pluginType.FindAllStringSubmatch(text, -1); all != nil {
		return all[len(all)-1][1]
	}
	if all := pluginWord.FindAllString(text, -1); all != nil {
		return strings.ToLower(strings.Trim(all[len(all)-1], "/"))
	}
	return ""
}

func namePlugin(plugin string) string { return strings.TrimSpace("the CNI plugin " + plugin) }

// innermost leaves the plugin's own words.
func innermost(text string) string { return wrappers.ReplaceAllString(text, "") }

// explain takes what the plugin fails to do, and the node's pods if they are known.
func explain(text, task string, pods []facts.Pod) rule.Cause {
	plugin := pluginOf(text)
	cause, restart := rule.Cause{What: namePlugin(plugin) + " fails to " + task, Vague: true, Next: readPluginLog}, false
	if lostResult.MatchString(text) {
		const command = "find /var/lib/cni/results /var/lib/cni/cache/results -type f -empty"
		return rule.Cause{
			What: "the runtime cannot remove an old sandbox, because the file with its network's result is empty, as after a power cut", Lasting: true,
			Next: "on the node, find the empty files (" + command + ") and delete them.", Then: "The kubelet then retries by itself.", Command: command,
		}
	}
	for _, kind := range pluginErrors() {
		if match := kind.pattern.FindStringSubmatchIndex(text); match != nil {
			expand := func(template string) string { return string(kind.pattern.ExpandString(nil, template, text, match)) }
			cause = rule.Cause{What: cause.What + ": " + expand(kind.why), Fault: rule.FaultLikelyNode, Next: expand(kind.next), Then: expand(kind.then), Risky: kind.risky}
			if restart = kind.restart; kind.ofPod {
				cause.Fault = rule.FaultWorkload
			}
			break
		}
	}
	return withDaemon(cause, plugin, restart, pods)
}

// daemonSets has those that serve each plugin, by the first word of its name.
var daemonSets = map[string][]string{
	"antrea": {"antrea-agent"}, "aws": {"aws-node"}, "azure": {"azure-cns"}, "calico": {"calico-node", "canal", "rke2-canal"}, "cilium": {"cilium", "anetd"},
	"flannel": {"kube-flannel-ds", "kube-flannel", "canal"}, "istio": {"istio-cni-node"}, "linkerd": {"linkerd-cni"},
	"multus": {"kube-multus-ds", "multus"}, "ovn": {"ovnkube-node"}, "weave": {"weave-net"},
}

// withDaemon adds a command for the plugin's pod on this node. It believes a pod's name only if a tenant is unlikely to have made that pod.
func withDaemon(cause rule.Cause, plugin string, restart bool, pods []facts.Pod) rule.Cause {
	if restart {
		cause.Risky = []rule.Step{restartPlugin}
	}
	family, _, _ := strings.Cut(plugin, "-")
	for i := range pods {
		pod := &pods[i]
		if name, ok := rule.NodeDaemon(pod); !ok || !slices.Contains(daemonSets[family], name) {
			continue
		}
		if cause.Command = rule.Shell("kubectl", "logs", "--namespace", pod.Namespace, pod.Name); restart {
			step := &cause.Risky[0]
			step.Text, step.Command = strings.TrimSuffix(step.Text, "."), rule.Shell("kubectl", "delete", "pod", "--namespace", pod.Namespace, pod.Name)
		}
		cause.NodeNext = rule.WithCommand(cause.Next, cause.Command)
		break
	}
	return cause
}
