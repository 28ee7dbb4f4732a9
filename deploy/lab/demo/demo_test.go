package demo

import "testing"

func TestTheExcerptHasOnlyTheIncident(t *testing.T) {
	const (
		conditions = "Conditions:\n  Type  Status\n  KubeletAuthProblem  True\n  Ready  True\n"
		events     = "Events:\n  Warning  NodeAuthorizerLag  56s  nodesleuth  Apiserver a lags.\n"
	)
	node := "Name: a\n" + conditions + "  RBDProblem  False  NoProblem  nodesleuth sees no problem\nAddresses:\n  Hostname: a\n" +
		events + "  Normal  Starting  2m  kubelet  Starting kubelet.\n"
	if got := excerpt(node); got != conditions+events {
		t.Errorf("got:\n%s", got)
	}
}
