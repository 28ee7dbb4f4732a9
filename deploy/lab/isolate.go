package lab

import "context"

// Isolate is CutOff in both directions, and for good. After CutOff alone,
// the kubelet's open watches still bring it news, such as a pod's deletion.
func (w *Worker) Isolate(ctx context.Context) error {
	if _, err := w.CutOff(ctx); err != nil {
		return err
	}
	return w.script(ctx, "nft 'table ip isolate { chain in { type filter hook input priority 0; iifname eth0 drop; }; }'")
}
