package csi

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// StartAttacher starts the attacher, unless it runs. It treats VolumeAttachments as external-attacher does.
func (d *Driver) StartAttacher() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.stopAttacher != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { d.runAttacher(ctx) })
	d.stopAttacher = func() {
		cancel()
		running.Wait()
	}
}

// StopAttacher returns once the attacher has ended. Its finalizers stay.
func (d *Driver) StopAttacher() {
	d.mu.Lock()
	stop := d.stopAttacher
	d.stopAttacher = nil
	d.mu.Unlock()
	if stop != nil {
		stop()
	}
}

// runAttacher ignores errors, such as a write conflict, because the next pass tries again.
func (d *Driver) runAttacher(ctx context.Context) {
	wait.NonSlidingUntilWithContext(ctx, func(ctx context.Context) {
		var list storagev1.VolumeAttachmentList
		_ = d.cluster.Get(ctx, cluster.AttachmentsPath, &list)
		own := slices.DeleteFunc(list.Items, func(a storagev1.VolumeAttachment) bool { return a.Spec.Attacher != d.Name })
		for i := range own {
			_ = d.advance(ctx, &own[i], own)
		}
	}, time.Second)
}

// advance performs the next step for one of all the driver's attachments.
func (d *Driver) advance(ctx context.Context, a *storagev1.VolumeAttachment, all []storagev1.VolumeAttachment) error {
	path, finalizer := cluster.AttachmentsPath+"/"+a.Name, "external-attacher/"+strings.ReplaceAll(d.Name, ".", "-")
	leaving, held, faults := a.DeletionTimestamp != nil, slices.Contains(a.Finalizers, finalizer), d.currentFaults()
	attached := slices.DeleteFunc(slices.Clone(all), func(other storagev1.VolumeAttachment) bool {
		return !other.Status.Attached || other.Spec.NodeName != a.Spec.NodeName
	})
	if faults.attachLimit > 0 && len(attached) >= faults.attachLimit {
		faults.attachError = fmt.Sprintf("rpc error: code = ResourceExhausted desc = Attachment limit exceeded for volume %q on node %q: limit exceeded", a.Name[:16], a.Spec.NodeName)
	}
	switch {
	case leaving && !held:
		return nil
	case leaving && faults.detachError != "":
		if !recordError(&a.Status.DetachError, faults.detachError, a.DeletionTimestamp.Time) {
			return nil
		}
		path += "/status"
	case leaving:
		a.Finalizers = slices.DeleteFunc(a.Finalizers, func(name string) bool { return name == finalizer })
	case !held:
		a.Finalizers = append(a.Finalizers, finalizer)
	case a.Status.Attached || faults.attachHangs:
		return nil
	case faults.attachError != "":
		if !recordError(&a.Status.AttachError, faults.attachError, a.CreationTimestamp.Time) {
			return nil
		}
		path += "/status"
	default:
		a.Status = storagev1.VolumeAttachmentStatus{Attached: true}
		path += "/status"
	}
	return d.cluster.Put(ctx, path, a)
}

// recordError sets the error and reports true, unless it is there and no retry is due. The pause doubles from a second.
func recordError(field **storagev1.VolumeError, message string, began time.Time) bool {
	if last := *field; last != nil && last.Message == message && time.Since(last.Time.Time) < last.Time.Sub(began)+time.Second {
		return false
	}
	*field = &storagev1.VolumeError{Time: metav1.Now(), Message: message}
	return true
}
