package lab

import (
	"context"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"
)

// Proxy is a load balancer that one kubelet has to itself. It ends TLS, and goes on with the kubelet's certificate.
type Proxy struct {
	// Address is the one that the kubelet connects to.
	Address string

	worker *Worker
	daemon *Daemon
	// Requests for the resources, a regular expression, go to divertTo. Both may be empty.
	resources, divertTo string
}

// OwnProxy restarts the kubelet behind a Proxy.
func (w *Worker) OwnProxy(ctx context.Context) (*Proxy, error) {
	return w.proxyKubelet(ctx, new(Proxy))
}

func (w *Worker) proxyKubelet(ctx context.Context, p *Proxy) (*Proxy, error) {
	p.Address, p.worker = net.JoinHostPort(floatingIP, w.ownPort(9500)), w
	if err := p.mend(ctx); err != nil {
		return nil, err
	}
	return p, w.pointKubelet(ctx, p.Address)
}

func (p *Proxy) mend(ctx context.Context) error {
	c := p.worker.cluster
	return p.restart(ctx, c.pem("apiserver"), c.pem(p.worker.user()), "")
}

// restart presents no certificate to the apiserver if client is empty.
func (p *Proxy) restart(ctx context.Context, server, client, rule string) error {
	c := p.worker.cluster
	tls := "ssl ca-file " + c.pem("ca")
	if client != "" {
		tls += " crt " + client
	}
	config := fmt.Sprintf(`	mode http
listen kubelet
	bind %s ssl crt %s alpn h2,http/1.1
	%s
	server main %s %s
`, p.Address, server, rule, apiServerAddress, tls)
	if p.divertTo != "" {
		config += fmt.Sprintf(`	use_backend diverted if { path_reg /(%s) }
backend diverted
	server diverted %s %s
`, p.resources, p.divertTo, tls)
	}
	// The two share the port until the old one goes, so that no connect is refused.
	next, err := c.startHAProxy("proxy-"+p.worker.Name, config)
	if err != nil {
		return err
	}
	listeners := 1
	if p.daemon != nil {
		listeners = 2
	}
	if err := next.await(ctx, func(ctx context.Context) error {
		return c.Control.script(ctx, "[ $(ss --no-header --listening --tcp src %s | wc -l) -ge %d ]", p.Address, listeners)
	}); err != nil {
		return err
	}
	if p.daemon != nil {
		_ = p.daemon.Stop(syscall.SIGKILL) // Its exit status is that of the signal.
	}
	p.daemon = next
	return nil
}

// Stall freezes the proxy. Its kernel still takes connections and data.
func (p *Proxy) Stall(context.Context) (Mend, error) {
	return p.mend, p.daemon.cmd.Process.Signal(syscall.SIGSTOP)
}

// Throttle makes the proxy answer every request with 429.
func (p *Proxy) Throttle(ctx context.Context) (Mend, error) {
	c := p.worker.cluster
	return p.mend, p.restart(ctx, c.pem("apiserver"), c.pem(p.worker.user()), "http-request deny deny_status 429")
}

// DropCredentials makes the proxy go on without the kubelet's certificate.
func (p *Proxy) DropCredentials(ctx context.Context) (Mend, error) {
	return p.mend, p.restart(ctx, p.worker.cluster.pem("apiserver"), "", "")
}

// ExpireCertificate makes the proxy present a certificate that has expired.
func (p *Proxy) ExpireCertificate(ctx context.Context) (Mend, error) {
	c := p.worker.cluster
	expired := c.pem("expired-" + p.worker.Name)
	if err := c.ca.issueUntil(time.Now().Add(-time.Second), expired, pkix.Name{CommonName: "apiserver"}, floatingIP); err != nil {
		return nil, err
	}
	return p.mend, p.restart(ctx, expired, c.pem(p.worker.user()), "")
}

// ExpireKubeletCertificate restarts the kubelet with a client certificate that has expired.
func (w *Worker) ExpireKubeletCertificate(ctx context.Context) (Mend, error) {
	return w.restoreCertificate, w.reissue(ctx, w.user(), time.Now().Add(-time.Minute))
}

// BorrowCertificate restarts the kubelet with the client certificate of another node.
func (w *Worker) BorrowCertificate(ctx context.Context, node string) (Mend, error) {
	return w.restoreCertificate, w.reissue(ctx, "system:node:"+node, time.Now().Add(time.Hour))
}

func (w *Worker) restoreCertificate(ctx context.Context) error {
	return w.reissue(ctx, w.user(), time.Now().AddDate(0, 1, 0))
}

func (w *Worker) reissue(ctx context.Context, user string, expiry time.Time) error {
	c := w.cluster
	return errors.Join(c.ca.issueUntil(expiry, c.pem(w.user()), pkix.Name{CommonName: user, Organization: []string{"system:nodes"}}), w.RestartKubelet(ctx))
}
