// Package cluster runs a Kubernetes cluster on the lab's hosts. The control plane runs etcd, kube-apiserver,
// the controller manager, the scheduler and haproxy. Each worker runs journald, containerd and a kubelet.
package cluster

import (
	"context"
	"crypto/x509/pkix"
	"errors"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
)

// These addresses exist only inside the lab's namespaces.
const (
	Subnet            = "10.77.0."
	apiServerIP       = Subnet + "1"
	SecondAPIServerIP = Subnet + "2"
	FloatingIP        = Subnet + "10"
	firstWorker       = 101
	ServiceIP         = "10.96.0.1"
	APIServerAddress  = apiServerIP + ":6443"

	// LoadBalancer is the address by which the kubelets reach the apiserver.
	LoadBalancer = FloatingIP + ":8443"
)

// Cluster is a running control plane and its workers. Its methods are safe for concurrent use.
type Cluster struct {
	// Control is the control plane's host. kubectl works there, as an administrator.
	Control *host.Host
	// Release is the version of Kubernetes that it runs.
	Release install.Release

	box      *host.Sandbox
	progress io.Writer
	ca       authority
	api      *http.Client
	workers  atomic.Int32
	closed   func() error

	second secondAPIServer

	mu     sync.Mutex
	images []string
}

// Start brings up a control plane with no workers. The caller must Close it;
// if the process dies first, the cluster removes itself.
func Start(ctx context.Context, release install.Release, progress io.Writer) (*Cluster, error) {
	return startWith(ctx, release, progress, (*Cluster).startControlPlane)
}

func startWith(ctx context.Context, release install.Release, progress io.Writer, controlPlane func(*Cluster, context.Context) error) (*Cluster, error) {
	if os.Geteuid() != 0 {
		return nil, lab.ErrNotRoot
	}
	if err := release.Runnable(); err != nil {
		return nil, err
	}
	box, err := host.NewSandbox()
	if err != nil {
		return nil, err
	}
	c := &Cluster{box: box, Release: release, progress: progress, closed: sync.OnceValue(box.Close)}
	c.Announce("Starting etcd, the Kubernetes %s control plane and haproxy", release.Version)
	if err = c.prepare(); err == nil {
		err = controlPlane(c, ctx)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Close ends every process of the cluster, and waits until nothing of it is left on the machine.
func (c *Cluster) Close() error { return c.closed() }

// Announce prints a line about the step that is starting.
func (c *Cluster) Announce(format string, args ...any) { lab.Announce(c.progress, format, args...) }

func (c *Cluster) newHost(name string) (*host.Host, error) {
	return c.box.NewHost(name, []string{
		"PATH=" + c.Release.Dir + ":" + install.SystemPath,
		"HOME=" + c.box.Path(name),
		"TERM=" + os.Getenv("TERM"),
		"KUBECONFIG=" + c.kubeconfigPath("admin"),
	})
}

func (c *Cluster) prepare() error {
	if err := c.newCA(); err != nil {
		return err
	}
	err := errors.Join(
		c.Issue("apiserver", CertificateLifetime, pkix.Name{CommonName: "apiserver"}, apiServerIP, SecondAPIServerIP, FloatingIP, ServiceIP),
		c.Issue("tokens", CertificateLifetime, pkix.Name{CommonName: "service accounts"}),
		c.addBusyboxImages(),
	)
	if err != nil {
		return err
	}
	if _, err := c.Kubeconfig("admin", "system:masters"); err != nil {
		return err
	}
	if c.Control, err = c.newHost("control"); err != nil {
		return err
	}
	c.api, err = rest.HTTPClientFor(&rest.Config{
		Dial:            c.Control.Dial,
		Proxy:           http.ProxyURL(nil),
		TLSClientConfig: rest.TLSClientConfig{CAFile: c.PEM("ca"), CertFile: c.PEM("admin"), KeyFile: c.PEM("admin")},
	})
	return err
}

// Shell runs an interactive shell on the control plane's host, until it exits or ctx ends.
func (c *Cluster) Shell(ctx context.Context) error {
	shell := c.Control.Command(ctx, "shell", []string{"env", "PS1=lab# ", "bash", "--norc", "+m"})
	shell.Stdin, shell.Stdout, shell.Stderr = os.Stdin, os.Stdout, os.Stderr
	return c.Control.StartAndWait(shell)
}

// ServiceAddress is that of the Service "kubernetes".
const ServiceAddress = ServiceIP + ":443"
