package fault

import (
	"context"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"syscall"
	"time"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

// Proxy is a load balancer for one kubelet. It terminates TLS, and forwards requests with the kubelet's certificate.
type Proxy struct {
	// Address is the one that the kubelet connects to.
	Address string

	worker *cluster.Worker
	daemon *host.Daemon
	// resources is a regular expression for the requests that go to divertTo. Both may be empty.
	resources, divertTo string
}

// OwnProxy restarts the kubelet behind a Proxy.
func OwnProxy(ctx context.Context, w *cluster.Worker) (*Proxy, error) {
	return proxyKubelet(ctx, w, new(Proxy))
}

func proxyKubelet(ctx context.Context, w *cluster.Worker, p *Proxy) (*Proxy, error) {
	p.Address, p.worker = net.JoinHostPort(cluster.FloatingIP, ownPort(w, 9500)), w
	if err := p.reset(ctx); err != nil {
		return nil, err
	}
	return p, w.PointKubelet(ctx, p.Address)
}

func (p *Proxy) reset(ctx context.Context) error {
	c := p.worker.Cluster
	return p.restart(ctx, c.PEM("apiserver"), c.PEM(p.worker.User()), "")
}

// restart presents no certificate to the apiserver if client is empty.
func (p *Proxy) restart(ctx context.Context, server, client, rule string) error {
	c := p.worker.Cluster
	tls := "ssl ca-file " + c.PEM("ca")
	if client != "" {
		tls += " crt " + client
	}
	config := fmt.Sprintf(`	mode http
listen kubelet
	bind %s ssl crt %s alpn h2,http/1.1
	%s
	server main %s %s
`, p.Address, server, rule, cluster.APIServerAddress, tls)
	if p.divertTo != "" {
		config += fmt.Sprintf(`	use_backend diverted if { path_reg /(%s) }
backend diverted
	server diverted %s %s
`, p.resources, p.divertTo, tls)
	}
	// The old and new proxy share the port for a moment, so that no connection is refused.
	next, err := c.StartHAProxy("proxy-"+p.worker.Name, config)
	if err != nil {
		return err
	}
	listeners := 1
	if p.daemon != nil {
		listeners = 2
	}
	if err := next.Await(ctx, func(ctx context.Context) error {
		return c.Control.Script(ctx, "[ $(ss --no-header --listening --tcp src %s | wc -l) -ge %d ]", p.Address, listeners)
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
func (p *Proxy) Stall(context.Context) (lab.Undo, error) {
	_, err := p.daemon.Freeze()
	return p.reset, err
}

// Throttle makes the proxy answer every request with 429.
func (p *Proxy) Throttle(ctx context.Context) (lab.Undo, error) {
	c := p.worker.Cluster
	return p.reset, p.restart(ctx, c.PEM("apiserver"), c.PEM(p.worker.User()), "http-request deny deny_status 429")
}

// DropCredentials makes the proxy forward requests without the kubelet's certificate.
func (p *Proxy) DropCredentials(ctx context.Context) (lab.Undo, error) {
	return p.reset, p.restart(ctx, p.worker.Cluster.PEM("apiserver"), "", "")
}

// ExpireCertificate makes the proxy present a certificate that has expired.
func (p *Proxy) ExpireCertificate(ctx context.Context) (lab.Undo, error) {
	c := p.worker.Cluster
	expired := "expired-" + p.worker.Name
	if err := c.Issue(expired, -time.Second, pkix.Name{CommonName: "apiserver"}, cluster.FloatingIP); err != nil {
		return nil, err
	}
	return p.reset, p.restart(ctx, c.PEM(expired), c.PEM(p.worker.User()), "")
}

// ownPort is a port on the control plane that no other worker uses.
func ownPort(w *cluster.Worker, base int) string {
	return strconv.Itoa(base + int(netip.MustParseAddr(w.IP).As4()[3]))
}

// divert restarts the kubelet behind a proxy that sends its requests for some resources to another address.
func divert(ctx context.Context, w *cluster.Worker, resources, to string) error {
	_, err := proxyKubelet(ctx, w, &Proxy{resources: resources, divertTo: to})
	return err
}
