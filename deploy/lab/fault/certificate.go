package fault

import (
	"context"
	"crypto/x509/pkix"
	"errors"
	"time"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// ExpireKubeletCertificate restarts the kubelet with a client certificate that has expired.
func ExpireKubeletCertificate(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	return restoreCertificate(w), reissue(ctx, w, w.User(), -time.Minute)
}

// BorrowCertificate restarts the kubelet with the client certificate of another node.
func BorrowCertificate(ctx context.Context, w *cluster.Worker, node string) (lab.Undo, error) {
	return restoreCertificate(w), reissue(ctx, w, "system:node:"+node, time.Hour)
}

func restoreCertificate(w *cluster.Worker) lab.Undo {
	return func(ctx context.Context) error { return reissue(ctx, w, w.User(), cluster.CertificateLifetime) }
}

func reissue(ctx context.Context, w *cluster.Worker, user string, lifetime time.Duration) error {
	return errors.Join(w.Cluster.Issue(w.User(), lifetime, pkix.Name{CommonName: user, Organization: []string{"system:nodes"}}), w.RestartKubelet(ctx))
}
