package diagnose

// The reasons about the kubelet's dealings with the apiserver.
const (
	APIServerConnectTimeout Reason = "APIServerConnectTimeout"
)

var apiEntries = []Entry{
	{
		Reason:    APIServerConnectTimeout,
		Condition: APIServerProblem,
		Owner:     OwnerNetwork,
		Meaning: "Packets from this node to the kubelet's apiserver address get no answer. " +
			"Traffic to it was retransmitted, or the kubelet logged a timeout, and then three fresh connects to each of its addresses timed out.",
		ClearedBy: "A fresh connect is answered.",
		SafeSteps: []string{
			"See whether other nodes have the same condition. If all do, look at the load balancer or floating IP; if only this one, at its route.",
			"On the node, run `ip route get ADDRESS` and `nc -vz -w5 ADDRESS PORT`, and check each firewall on that route.",
		},
		RiskySteps: []string{
			"Rebooting or draining the node stops pods that are still serving, and they cannot start here again until the path is back.",
			"Force-deleting its pods once it is NotReady can start a second copy of a pod that is still running and writing.",
		},
		needs: []need{needAPIPath, needTracerOrLog},
		rule:  apiServerConnectTimeout,
	},
}

// cutOffReasons are those for which the kubelet's requests fail, whatever they ask for.
var cutOffReasons = []Reason{APIServerConnectTimeout}
