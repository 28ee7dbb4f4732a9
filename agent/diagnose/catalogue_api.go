package diagnose

import (
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// The reasons why requests do not get through to the apiserver.
const (
	APIServerDNSFailure         Reason = "APIServerDNSFailure"
	APIServerNoRoute            Reason = "APIServerNoRoute"
	APIServerConnectTimeout     Reason = "APIServerConnectTimeout"
	APIServerConnectionRefused  Reason = "APIServerConnectionRefused"
	APIServerCertificateInvalid Reason = "APIServerCertificateInvalid"
	APIServerConnectionLost     Reason = "APIServerConnectionLost"
	APIServerThrottling         Reason = "APIServerThrottling"
	APIServerSlow               Reason = "APIServerSlow"
)

// cutOffReasons are those for which the kubelet's requests fail, whatever they ask for.
var cutOffReasons = []Reason{
	APIServerDNSFailure, APIServerNoRoute, APIServerConnectTimeout, APIServerConnectionRefused, APIServerCertificateInvalid,
	APIServerConnectionLost, APIServerThrottling, APIServerSlow, KubeletUnauthorized, KubeletForbidden,
}

// outageDelay outlasts a load balancer's restart, and leaves time to report before the node is NotReady.
const outageDelay = 15 * time.Second

const (
	clearedByDial  = "A fresh connect is answered, and the kubelet has had time to renew its Lease."
	clearedByLease = "The kubelet renews its Lease. Where that cannot be seen, it logs no failure for 45 s."

	compareNodes = "See whether other nodes have the same condition. If all do, look at the load balancer and the control plane; if only this one, at its route."
	keepTheNode  = "Rebooting or draining the node stops pods that are still serving, and they cannot start here again until this is mended."
	keepThePods  = "Force-deleting its pods once it is NotReady can start a second copy of a pod that is still running and writing."
)

var (
	dialNeeds    = []need{needAPIPath, needTracerOrLog}
	requestNeeds = []need{needLog, needAPIPath}
)

var apiEntries = []Entry{
	{
		Reason:         APIServerDNSFailure,
		Condition:      APIServerProblem,
		Owner:          OwnerNetwork,
		EventAfter:     outageDelay,
		ConditionAfter: outageDelay,
		Meaning:        "The kubelet cannot resolve the apiserver's name, and its heartbeat has stopped. This is the node's DNS, not the cluster's.",
		ClearedBy:      clearedByLease,
		SafeSteps: []string{
			"On the node, run `getent hosts NAME`, and check `/etc/resolv.conf` and `/etc/hosts`.",
			"Check the `server` in the kubelet's kubeconfig, and that the record still exists.",
		},
		RiskySteps: []string{keepTheNode, keepThePods},
		needs:      []need{needLog},
		rule:       cutOff(APIServerDNSFailure),
	},
	{
		Reason:         APIServerNoRoute,
		Condition:      APIServerProblem,
		Owner:          OwnerNetwork,
		EventAfter:     outageDelay,
		ConditionAfter: outageDelay,
		Meaning:        "This node has no route to the kubelet's apiserver address, or a router or firewall on the way says that there is none.",
		ClearedBy:      clearedByDial,
		SafeSteps: []string{
			"On the node, run `ip route get ADDRESS` and `ip link`.",
			"Look for a firewall rule that rejects with ICMP, as firewalld's default does.",
		},
		RiskySteps: []string{keepTheNode, keepThePods},
		needs:      dialNeeds,
		rule:       cutOff(APIServerNoRoute),
	},
	{
		Reason:    APIServerConnectTimeout,
		Condition: APIServerProblem,
		Owner:     OwnerNetwork,
		Meaning: "The kubelet's packets to its apiserver address get no answer, and neither do fresh connects for 6 s. " +
			"If only other processes' connects hang, several of them or one for 30 s, there is an Event on the Node and no condition. " +
			"If they hang only inside a pod's own network, there is an Event on that pod.",
		ClearedBy: clearedByDial + " For the Events, no connect hangs for 45 s.",
		SafeSteps: []string{
			compareNodes,
			"On the node, run `ip route get ADDRESS`, and check each firewall on that route.",
			"If only some connects hang, look at ECMP or bonded links, the load balancer's backends, and `conntrack -S`.",
			"For one pod, look for a NetworkPolicy: its egress must allow the addresses in `kubectl get endpoints kubernetes`.",
		},
		FurtherSteps: []string{"`nc -vz -w5 ADDRESS PORT` on the node shows whether a connect gets through."},
		RiskySteps:   []string{keepTheNode, keepThePods},
		needs:        dialNeeds,
		rule:         cutOff(APIServerConnectTimeout, hangingConnects, podsConnects(hasHung)),
	},
	{
		Reason:         APIServerConnectionRefused,
		Condition:      APIServerProblem,
		Owner:          OwnerControlPlane,
		EventAfter:     outageDelay,
		ConditionAfter: outageDelay,
		Meaning: "Nothing listens at the kubelet's apiserver address, or a firewall resets its connects. " +
			"If connects are rejected only inside a pod's own network, there is an Event on that pod.",
		ClearedBy: clearedByDial,
		SafeSteps: []string{
			"On the machine that holds the address, check that the load balancer or apiserver runs (`ss -ltn`), and read its log.",
		},
		FurtherSteps: []string{compareNodes},
		RiskySteps:   []string{keepTheNode, keepThePods},
		needs:        dialNeeds,
		rule:         cutOff(APIServerConnectionRefused, podsConnects(isRejected)),
	},
	{
		Reason:         APIServerCertificateInvalid,
		Condition:      APIServerProblem,
		Owner:          OwnerControlPlane,
		EventAfter:     outageDelay,
		ConditionAfter: outageDelay,
		Meaning: "The kubelet rejects the certificate at its apiserver address: it has expired, comes from another CA or lacks the name, or this node's clock is wrong. " +
			"The message says which, where the agent can tell.",
		ClearedBy: clearedByLease,
		SafeSteps: []string{
			"On the node, run `timedatectl`, and `openssl s_client -connect ADDRESS </dev/null | openssl x509 -noout -text`.",
			"Compare its issuer, names and dates with the CA and the `server` in the kubelet's kubeconfig.",
		},
		RiskySteps: []string{
			"Setting `insecure-skip-tls-verify` lets anyone on the path act as the apiserver, and so run anything on this node.",
			keepTheNode,
		},
		needs: []need{needLog},
		rule:  cutOff(APIServerCertificateInvalid),
	},
	{
		Reason:         APIServerConnectionLost,
		Condition:      APIServerProblem,
		Owner:          OwnerNetwork,
		EventAfter:     outageDelay,
		ConditionAfter: outageDelay,
		Meaning: "The kubelet's heartbeat has stopped because its connection is dead while new ones work, " +
			"or because its apiserver address closes each connection unanswered, as a load balancer with no backend does.",
		ClearedBy: clearedByLease,
		SafeSteps: []string{
			"If new connections work, wait 45 s for the kubelet to notice, and then restart it. That leaves its pods running.",
			stepRestartOldKubelet,
			"Check the load balancer's backends and idle timeout, and any NAT on the way.",
		},
		RiskySteps: []string{keepTheNode, keepThePods},
		needs:      requestNeeds,
		rule:       cutOff(APIServerConnectionLost),
	},
	{
		Reason:         APIServerThrottling,
		Condition:      APIServerProblem,
		Owner:          OwnerControlPlane,
		EventAfter:     outageDelay,
		ConditionAfter: conditionDelay,
		Meaning: "The kubelet's requests are answered with 429, so that its heartbeat stops or a pod waits. " +
			"The condition comes with the Event if the agent's own request to that address is throttled too.",
		ClearedBy: clearedByLease + " For a pod, it gets what it waited for.",
		SafeSteps: []string{
			"Find the client that floods the apiservers: see the metric `apiserver_flowcontrol_rejected_requests_total`, and the audit log.",
			"Check any rate limit on a proxy in front of them.",
		},
		RiskySteps: []string{"Raising the kubelets' QPS, or restarting them, adds to the load.", keepThePods},
		needs:      requestNeeds,
		rule:       cutOff(APIServerThrottling, someRefused(facts.APIThrottled, "some of the kubelet's requests are answered with 429 Too Many Requests", throttlingAdvice)),
	},
	{
		Reason:         APIServerSlow,
		Condition:      APIServerProblem,
		Owner:          OwnerControlPlane,
		EventAfter:     outageDelay,
		ConditionAfter: conditionDelay,
		Meaning: "The kubelet connects, but its heartbeats time out or meet server errors. " +
			"The condition comes with the Event if the agent's own request to that address fares no better. If they get through, but late, there is only an Event.",
		ClearedBy: clearedByLease,
		SafeSteps: []string{
			"If the apiservers answer directly, check the load balancer or proxy. If connects work and TLS stalls, check the path's MTU.",
			"Otherwise check the apiservers' CPU and memory, etcd's latency, and admission webhooks on leases and nodes.",
		},
		RiskySteps: []string{"Restarting kubelets makes each list everything again, and adds to the load.", keepThePods},
		needs:      requestNeeds,
		rule:       cutOff(APIServerSlow),
	},
}
