package diagnose

import "github.com/nodesleuth/nodesleuth/probes/facts"

// The reasons why the apiserver turns the kubelet away.
const (
	KubeletUnauthorized Reason = "KubeletUnauthorized"
	KubeletForbidden    Reason = "KubeletForbidden"
)

var accessEntries = []Entry{
	{
		Reason:         KubeletUnauthorized,
		Condition:      KubeletAuthProblem,
		Owner:          OwnerNode,
		EventAfter:     outageDelay,
		ConditionAfter: outageDelay,
		Meaning:        "The kubelet's credentials have expired, are not trusted or do not arrive, and its heartbeat has stopped.",
		ClearedBy:      clearedByLease,
		SafeSteps: []string{
			"Run `kubectl get csr`, and see whether a renewal waits for approval.",
			"Give the kubelet new credentials or a bootstrap token, and restart it. That leaves its pods running.",
		},
		FurtherSteps: []string{"To see its certificate's user and dates, run `openssl x509 -noout -subject -dates -in /var/lib/kubelet/pki/kubelet-client-current.pem` on the node."},
		RiskySteps: []string{
			"Copying an administrator's kubeconfig to the node gives the whole cluster to whoever takes the node.",
			keepTheNode,
		},
		needs: []need{needLog},
		rule:  cutOff(KubeletUnauthorized),
	},
	{
		Reason:         KubeletForbidden,
		Condition:      KubeletAuthProblem,
		Owner:          OwnerNode,
		EventAfter:     outageDelay,
		ConditionAfter: conditionDelay,
		Meaning: "The apiserver accepts the kubelet's credentials but forbids its requests, so that its heartbeat stops or a pod waits. " +
			"Most often they are those of another node's name; if its certificate shows that, the condition comes with the Event.",
		ClearedBy: clearedByLease + " For a pod, it gets what it waited for.",
		SafeSteps: []string{
			"Compare the user in the error with `system:node:NAME`. Check the hostname, `--hostname-override` and the cloud's mapping of roles.",
			"Check that the credentials are in the group `system:nodes`, and that the apiservers run with `--authorization-mode=Node,RBAC`.",
		},
		RiskySteps: []string{
			"Granting that user wider RBAC hides the symptom, and lets the node read every Secret.",
			"Deleting the Node so that it registers again deletes its pods.",
		},
		needs: []need{needLog},
		rule: cutOff(KubeletForbidden, someRefused(facts.Forbidden, "the apiserver forbids some of the kubelet's requests",
			"check the apiservers' authorization modes, and that the kubelet is no newer than they are.")),
	},
}
