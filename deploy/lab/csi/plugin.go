package csi

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	storagev1 "k8s.io/api/storage/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// plugin stands in for a driver's pod on one worker: the node service and its registrar.
type plugin struct {
	registration.UnimplementedRegistrationServer

	driver     *Driver
	registered chan error
	// kill ends the calls in flight, and leaves the sockets' files.
	kill func()
}

func (d *Driver) endpoint() string { return "/var/lib/kubelet/plugins/" + d.Name + "/csi.sock" }

func (d *Driver) registrar() string {
	return "/var/lib/kubelet/plugins_registry/" + d.Name + "-reg.sock"
}

// StartOn starts the driver on a worker, or restarts it, and waits until the kubelet has registered it.
func (d *Driver) StartOn(ctx context.Context, w *cluster.Worker) error {
	if err := d.StopOn(w); err != nil {
		return err
	}
	// If the kubelet noticed the old socket's removal later, it would undo the new registration.
	if err := d.awaitUnregistered(ctx, w); err != nil {
		return err
	}
	server, killed := grpc.NewServer(grpc.WaitForHandlers(true)), make(gate)
	p := &plugin{driver: d, registered: make(chan error, 1), kill: sync.OnceFunc(func() {
		close(killed)
		server.Stop()
	})}
	node := &nodeService{driver: d, host: w, killed: killed}
	spec.RegisterIdentityServer(server, node)
	spec.RegisterNodeServer(server, node)
	registration.RegisterRegistrationServer(server, p)
	w.OnClose(p.kill)
	w.OnPowerOff(p.kill)
	d.mu.Lock()
	d.plugins[w] = p
	d.mu.Unlock()

	for _, path := range []string{d.endpoint(), d.registrar()} {
		listener, err := w.ListenUnix(ctx, path)
		if err != nil {
			return err
		}
		go func() { _ = server.Serve(listener) }()
	}
	ctx, cancel := context.WithTimeout(ctx, lab.AwaitLimit)
	defer cancel()
	select {
	case err := <-p.registered:
		return err
	case <-ctx.Done():
		return fmt.Errorf("the kubelet of %s did not register %s: %w", w.Name, d.Name, ctx.Err())
	}
}

// Unregisters reports whether a kubelet forgets the driver once its sockets are gone.
// A 1.17 kubelet first dials the socket to ask for the driver's name, so it forgets only when a new driver answers.
func (d *Driver) Unregisters() bool { return d.cluster.Release.Minor > 17 }

func (d *Driver) awaitUnregistered(ctx context.Context, w *cluster.Worker) error {
	if !d.Unregisters() {
		return nil
	}
	return lab.Await(ctx, func(ctx context.Context) error {
		var node storagev1.CSINode
		err := d.cluster.Get(ctx, "/apis/storage.k8s.io/v1/csinodes/"+w.Name, &node)
		if slices.ContainsFunc(node.Spec.Drivers, func(listed storagev1.CSINodeDriver) bool { return listed.Name == d.Name }) {
			return fmt.Errorf("%s is still registered on %s", d.Name, w.Name)
		}
		return err
	})
}

// KillOn ends the driver on a worker, and leaves its sockets' files, so the kubelet goes on calling it.
func (d *Driver) KillOn(w *cluster.Worker) {
	d.mu.Lock()
	p := d.plugins[w]
	d.mu.Unlock()
	if p != nil {
		p.kill()
	}
}

// StopOn ends the driver on a worker, and removes its sockets. See Unregisters.
func (d *Driver) StopOn(w *cluster.Worker) error {
	d.KillOn(w)
	for _, path := range []string{d.registrar(), d.endpoint()} {
		if err := os.Remove(w.Root() + path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (p *plugin) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{
		Type: registration.CSIPlugin, Name: p.driver.Name, Endpoint: p.driver.endpoint(), SupportedVersions: []string{"1.0.0"},
	}, nil
}

func (p *plugin) NotifyRegistrationStatus(_ context.Context, status *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	var err error
	if !status.GetPluginRegistered() {
		err = fmt.Errorf("the kubelet refused %s: %s", p.driver.Name, status.GetError())
	}
	select {
	case p.registered <- err:
	default: // A restarted kubelet registers the driver again, and nobody waits for that.
	}
	return &registration.RegistrationStatusResponse{}, nil
}
