//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/csi"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fuse"
	"github.com/nodesleuth/nodesleuth/deploy/lab/loop"
)

// victim is the pod that an incident harms.
const victim = "app"

// A scene is one incident's worker. It keeps the first error, after which its steps do nothing.
type scene struct {
	*cluster.Worker
	ctx context.Context //nolint:containedctx // A scene lasts for one call.
	err error
	// harmed is when the harm began.
	harmed time.Time
	// repairs must run before the worker can be powered off.
	repairs []func()
}

func (s *scene) do(step func() error) {
	if s.err == nil {
		s.err = step()
	}
}

// cause does not undo the fault, which ends with the worker.
func (s *scene) cause(fault func(context.Context, *cluster.Worker) (lab.Undo, error)) {
	s.do(func() error { _, err := fault(s.ctx, s.Worker); return err })
}

// causeUntilEnd is for a fault that would outlast the worker.
func (s *scene) causeUntilEnd(fault func(context.Context, *cluster.Worker) (lab.Undo, error)) {
	s.do(func() error {
		undo, err := fault(s.ctx, s.Worker)
		if err == nil {
			s.repairs = append(s.repairs, func() { s.err = errors.Join(s.err, undo(context.WithoutCancel(s.ctx))) })
		}
		return err
	})
}

// harm lets the agent come to rest, and then takes the time at which the step has been done.
func (s *scene) harm(step func()) {
	s.do(func() error { return sleep(s.ctx, restAfter) })
	step()
	s.harmed = time.Now()
}

func (s *scene) script(format string, args ...any) {
	s.do(func() error { return s.Script(s.ctx, format, args...) })
}

func (s *scene) create(pod *corev1.Pod) {
	s.do(func() error { return s.Cluster.Create(s.ctx, pod) })
}

// start runs a pod, and returns its directory of volumes as a pattern for the shell.
func (s *scene) start(pod *corev1.Pod) string {
	s.create(pod)
	s.do(func() error { return s.Cluster.AwaitRunning(s.ctx, s.Name, pod.Name) })
	s.do(func() error { return s.Cluster.Get(s.ctx, "/api/v1/namespaces/"+s.Name+"/pods/"+pod.Name, pod) })
	return fmt.Sprintf("/var/lib/kubelet/pods/%s/volumes/*", pod.UID)
}

func (s *scene) plainPod() *corev1.Pod { return s.Pod(victim, corev1.VolumeSource{}) }

// blockStart counts the harm from the pod's creation.
func (s *scene) blockStart(pod *corev1.Pod) { s.harm(func() { s.create(pod) }) }

// blockStop counts the harm from the end of the victim's grace period, which it takes in full.
func (s *scene) blockStop() {
	s.harm(func() {
		s.do(func() error {
			return s.Cluster.Request(s.ctx, "DELETE", "/api/v1/namespaces/"+s.Name+"/pods/"+victim, "{}")
		})
	})
	s.harmed = s.harmed.Add(time.Duration(*s.plainPod().Spec.TerminationGracePeriodSeconds) * time.Second)
}

func (s *scene) podOn(source corev1.PersistentVolumeSource) *corev1.Pod {
	var claim corev1.VolumeSource
	s.do(func() (err error) { claim, err = s.Claim(s.ctx, victim, source); return err })
	return s.Pod(victim, claim)
}

func (s *scene) disk() (disk loop.Disk) {
	s.do(func() (err error) { disk, err = loop.NewDisk(s.ctx, s.Host, victim); return err })
	return disk
}

// driver passes the new driver to tune before it starts on the worker.
func (s *scene) driver(tune func(*csi.Driver)) (driver *csi.Driver) {
	s.do(func() (err error) {
		if driver, err = csi.NewDriver(s.ctx, s.Cluster, s.Name+".csi.invalid"); err != nil {
			return err
		}
		s.repairs = append(s.repairs, driver.StopAttacher)
		tune(driver)
		return driver.StartOn(s.ctx, s.Worker)
	})
	return driver
}

func asItIs(*csi.Driver) {}

func (s *scene) csiPod(driver *csi.Driver, name string, options cluster.ClaimOptions) *corev1.Pod {
	var claim corev1.VolumeSource
	s.do(func() error {
		source, err := driver.NewVolume(s.ctx, s.Worker, name)
		if err == nil {
			claim, err = s.ClaimWith(s.ctx, name, source, options)
		}
		return err
	})
	return s.Pod(name, claim)
}

// spawn runs a shell script on the worker until it has printed "ready".
func (s *scene) spawn(name, script string) {
	s.do(func() error {
		daemon, err := s.Spawn(name, "sh", "-c", script)
		if err != nil {
			return err
		}
		return lab.Await(s.ctx, func(context.Context) error {
			if output := daemon.Output(); !strings.Contains(output, "ready") {
				return fmt.Errorf("%s is not ready: %s", name, output)
			}
			return nil
		})
	})
}

// share runs the victim on a FUSE filesystem.
func (s *scene) share() (share *fuse.FS) {
	s.do(func() (err error) {
		if share, err = fuse.Mount(s.Host, "/run/fuse/share"); err == nil {
			s.repairs = append(s.repairs, share.Repair)
			s.start(s.podOn(share.Source()))
		}
		return errors.Join(err, s.err)
	})
	return share
}

// writtenDisk runs the victim on a disk that is written to five times a second, and returns that disk's storage.
func (s *scene) writtenDisk() (storage *fuse.FS) {
	s.do(func() (err error) {
		var source corev1.PersistentVolumeSource
		if _, storage, source, err = fuse.NewDisk(s.ctx, s.Host, victim); err == nil {
			s.repairs = append(s.repairs, storage.Repair)
			s.start(s.podOn(source))
			s.spawn("writer", "while :; do dd if=/dev/zero of="+source.Local.Path+"/file bs=4k count=1 oflag=direct conv=notrunc status=none && echo ready; sleep 0.2; done")
		}
		return errors.Join(err, s.err)
	})
	return storage
}
