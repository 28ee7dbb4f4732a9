package lab

import (
	"context"
	"syscall"
)

// LagAuthorizerAndTokens is LagAuthorizer with the requests for tokens sent to the lagging apiserver too.
// From Kubernetes 1.21, that holds up even a pod whose ConfigMaps the node may already read, such as the next agent's.
func (w *Worker) LagAuthorizerAndTokens(ctx context.Context) (Mend, error) {
	address, err := w.cluster.SecondAPIServer(ctx)
	if err != nil {
		return nil, err
	}
	if err := w.divert(ctx, "configmaps|secrets|persistentvolumeclaims|persistentvolumes|serviceaccounts", address); err != nil {
		return nil, err
	}
	relay := w.cluster.second.podsRelay.cmd.Process
	return func(context.Context) error { return relay.Signal(syscall.SIGCONT) }, relay.Signal(syscall.SIGSTOP)
}
