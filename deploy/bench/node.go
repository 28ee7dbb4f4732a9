//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/csi"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
)

// podCount is the kubelet's default limit. The agent, the peer and the incident's pods come on top.
const podCount = 110

// node is a full worker, and what is measured on it.
type node struct {
	*cluster.Worker
	cluster *cluster.Cluster
	log     *kubeletLog
	agent   *container
	// peer is nil if there is none.
	peer *container
}

// startCluster installs the agent, and starts no worker.
func startCluster(ctx context.Context, o options) (*cluster.Cluster, error) {
	if err := install.Base(ctx, os.Stdout); err != nil {
		return nil, err
	}
	release, err := install.FindRelease(ctx, install.DefaultVersion, os.Stdout)
	if err != nil {
		return nil, err
	}
	k8s, err := cluster.Start(ctx, release, io.Discard)
	if err != nil {
		return nil, err
	}
	if err := k8s.InstallAgent(ctx, o.agent, o.manifest); err != nil {
		return nil, errors.Join(err, k8s.Close())
	}
	return k8s, nil
}

// startNode starts the agent and the peer first, so that they live through the start of the pods.
func startNode(ctx context.Context, o options) (*node, error) {
	k8s, err := startCluster(ctx, o)
	if err != nil {
		return nil, err
	}
	n := &node{cluster: k8s}
	if err := n.setUp(ctx, o); err != nil {
		return nil, errors.Join(err, n.close())
	}
	return n, nil
}

func (n *node) setUp(ctx context.Context, o options) (err error) {
	if o.peer != "" {
		if err := n.cluster.AddProgramImage(ctx, peerImage, o.peer); err != nil {
			return fmt.Errorf("the peer: %w", err)
		}
	}
	if n.Worker, err = n.cluster.AddWorker(ctx, "bench"); err != nil {
		return err
	}
	n.KubeletFlags = []string{fmt.Sprint("--max-pods=", podCount+10)}
	if n.log, err = shareKubeletLog(ctx, n.Worker); err != nil {
		return err
	}
	pod, err := n.AwaitAgent(ctx)
	if err != nil {
		return err
	}
	if n.agent, err = findContainer(n.Host, pod, agentMetrics); err != nil {
		return err
	}
	if o.peer != "" {
		if n.peer, err = n.startPeer(ctx); err != nil {
			return fmt.Errorf("the peer: %w", err)
		}
	}
	return n.fill(ctx)
}

func (n *node) close() error {
	say("Removing the cluster")
	if n.log != nil {
		_ = n.log.pipe.Close() // Its lines no longer matter.
	}
	return n.cluster.Close()
}

// measured is the agent and then, if there is one, the peer.
func (n *node) measured() []*container {
	if n.peer == nil {
		return []*container{n.agent}
	}
	return []*container{n.agent, n.peer}
}

// fill runs the pods. Each has a CSI volume on a disk of its own, a Secret, and its service account's token.
func (n *node) fill(ctx context.Context) error {
	say("Starting %d pods, each with an ext4 volume of its own", podCount)
	driver, err := csi.NewDriver(ctx, n.cluster, "bench.csi.lab")
	if err != nil {
		return err
	}
	if err := driver.StartOn(ctx, n.Worker); err != nil {
		return err
	}
	secret := &corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: metav1.ObjectMeta{Namespace: n.Name, Name: "tls"},
	}
	name := func(i int) string { return fmt.Sprint("app-", i) }
	pods, errs := make([]runtime.Object, podCount), make([]error, podCount)
	var binding sync.WaitGroup
	for i := range podCount {
		var source corev1.PersistentVolumeSource
		if source, errs[i] = driver.NewVolume(ctx, n.Worker, name(i)); errs[i] != nil {
			break
		}
		binding.Go(func() {
			var claim corev1.VolumeSource
			claim, errs[i] = n.Claim(ctx, name(i), source)
			pods[i] = withSecret(n.Pod(name(i), claim), secret.Name)
		})
	}
	binding.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if err := n.cluster.Create(ctx, append([]runtime.Object{secret}, pods...)...); err != nil {
		return err
	}
	for i := range podCount {
		if err := n.cluster.AwaitRunning(ctx, n.Name, name(i)); err != nil {
			return err
		}
	}
	return nil
}

func withSecret(pod *corev1.Pod, name string) *corev1.Pod {
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: name}}})
	app := &pod.Spec.Containers[0]
	app.VolumeMounts = append(app.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/" + name})
	return pod
}
