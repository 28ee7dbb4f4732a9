package csi

// faults is zero while a driver is healthy.
type faults struct {
	attachError, detachError, stageError, expandError string
	attachLimit                                       int
	attachHangs                                       bool
	stage, unpublish                                  gate
}

// A gate blocks calls until its channel is closed. A nil gate blocks nothing.
type gate chan struct{}

func (g *gate) set(hold bool) {
	switch {
	case hold && *g == nil:
		*g = make(gate)
	case !hold && *g != nil:
		close(*g)
		*g = nil
	}
}

func (d *Driver) setFault(change func(*faults)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change(&d.faults)
}

func (d *Driver) currentFaults() faults {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.faults
}

// FailAttach makes the attacher record this error and attach nothing. An empty message ends the fault.
func (d *Driver) FailAttach(message string) {
	d.setFault(func(f *faults) { f.attachError = message })
}

// FailDetach makes the attacher record this error and keep its finalizer. An empty message ends the fault.
func (d *Driver) FailDetach(message string) {
	d.setFault(func(f *faults) { f.detachError = message })
}

// HangAttach makes the attacher add its finalizer and go no further, as when a cloud API is slow.
func (d *Driver) HangAttach(hang bool) {
	d.setFault(func(f *faults) { f.attachHangs = hang })
}

// FailStage makes NodeStageVolume fail with the code Internal. An empty message ends the fault.
func (d *Driver) FailStage(message string) {
	d.setFault(func(f *faults) { f.stageError = message })
}

// HangStage makes NodeStageVolume hang past the kubelet's deadline. Meanwhile later calls for that volume are Aborted.
func (d *Driver) HangStage(hang bool) {
	d.setFault(func(f *faults) { f.stage.set(hang) })
}

// HangUnpublish does the same to NodeUnpublishVolume, as an umount that does not return would.
func (d *Driver) HangUnpublish(hang bool) {
	d.setFault(func(f *faults) { f.unpublish.set(hang) })
}

// FailExpand makes NodeExpandVolume fail with the code Internal. An empty message ends the fault.
func (d *Driver) FailExpand(message string) {
	d.setFault(func(f *faults) { f.expandError = message })
}

// LimitAttachments makes the attacher refuse a node more volumes than that, in the words of the EBS driver.
// A worker on which the driver starts afterwards has the limit in its CSINode.
func (d *Driver) LimitAttachments(limit int) {
	d.setFault(func(f *faults) { f.attachLimit = limit })
}
