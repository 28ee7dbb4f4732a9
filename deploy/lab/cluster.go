// Package lab runs throwaway Kubernetes clusters, and causes real incidents in them.
//
// Each host is a set of private namespaces with no route out. The control plane
// runs etcd, kube-apiserver, the controller manager, the scheduler and haproxy;
// each worker runs journald, containerd and a kubelet. It needs root.
package lab

import (
	"context"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/rest"
)

// These addresses exist only inside the lab's namespaces.
const (
	subnet           = "10.77.0."
	apiServerIP      = subnet + "1"
	laggingIP        = subnet + "2"
	floatingIP       = subnet + "10"
	firstWorker      = 101
	serviceIP        = "10.96.0.1"
	apiServerAddress = apiServerIP + ":6443"

	// LoadBalancer is the address by which the kubelets reach the apiserver.
	LoadBalancer = floatingIP + ":8443"
)

// Cluster is a running control plane and its workers. Its methods are safe for concurrent use.
type Cluster struct {
	// Control is the control plane's host. kubectl works there, as an administrator.
	Control *Host

	box      *sandbox
	release  Release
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
func Start(ctx context.Context, release Release, progress io.Writer) (*Cluster, error) {
	return startWith(ctx, release, progress, (*Cluster).startControlPlane)
}

func startWith(ctx context.Context, release Release, progress io.Writer, controlPlane func(*Cluster, context.Context) error) (*Cluster, error) {
	if os.Geteuid() != 0 {
		return nil, errNotRoot
	}
	if err := release.Runnable(); err != nil {
		return nil, err
	}
	box, err := newSandbox()
	if err != nil {
		return nil, err
	}
	c := &Cluster{box: box, release: release, progress: progress, closed: sync.OnceValue(box.close)}
	c.say("Starting etcd, the Kubernetes %s control plane and haproxy", release.Version)
	if err = c.prepare(); err == nil {
		err = controlPlane(c, ctx)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

var errNotRoot = errors.New("the lab makes namespaces and cgroups, so it must run as root")

// Close ends every process of the cluster, and waits until nothing of it is left on the machine.
func (c *Cluster) Close() error { return c.closed() }

func (c *Cluster) say(format string, args ...any) { say(c.progress, format, args...) }

func say(progress io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintf(progress, "==> "+format+"\n", args...) // Progress is no reason to stop.
}

func (c *Cluster) newHost(name string) (*Host, error) {
	return newHost(c.box, name, []string{
		"PATH=" + c.release.Dir + ":" + systemPath,
		"HOME=" + c.box.path(name),
		"TERM=" + os.Getenv("TERM"),
		"KUBECONFIG=" + c.kubeconfigPath("admin"),
	})
}

func (c *Cluster) prepare() error {
	err := errors.Join(
		c.ca.issue(c.pem("ca"), pkix.Name{CommonName: "nodesleuth lab"}),
		c.ca.issue(c.pem("apiserver"), pkix.Name{CommonName: "apiserver"}, apiServerIP, laggingIP, floatingIP, serviceIP),
		c.ca.issue(c.pem("tokens"), pkix.Name{CommonName: "service accounts"}),
		c.addWorkloadImage(),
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
		Dial:            c.Control.dial,
		Proxy:           http.ProxyURL(nil),
		TLSClientConfig: rest.TLSClientConfig{CAFile: c.pem("ca"), CertFile: c.pem("admin"), KeyFile: c.pem("admin")},
	})
	return err
}

// Shell runs an interactive shell on the control plane's host, until it exits or ctx ends.
func (c *Cluster) Shell(ctx context.Context) error {
	shell := c.Control.command(ctx, "shell", []string{"env", "PS1=lab# ", "bash", "--norc", "+m"})
	shell.Stdin, shell.Stdout, shell.Stderr = os.Stdin, os.Stdout, os.Stderr
	return c.Control.startAndWait(shell)
}
