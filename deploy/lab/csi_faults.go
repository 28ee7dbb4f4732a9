package lab

// csiFaults is zero while a driver is well.
type csiFaults struct {
	attachError, detachError, stageError string
	attachHangs                          bool
	stage, unpublish                     gate
}

// A gate holds calls back until it is closed. A nil one holds none.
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

func (d *CSIDriver) setFault(change func(*csiFaults)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change(&d.faults)
}

func (d *CSIDriver) currentFaults() csiFaults {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.faults
}

// FailAttach makes the attacher record this error and attach nothing. An empty message ends the fault.
func (d *CSIDriver) FailAttach(message string) {
	d.setFault(func(f *csiFaults) { f.attachError = message })
}

// FailDetach makes the attacher record this error and keep its finalizer. An empty message ends the fault.
func (d *CSIDriver) FailDetach(message string) {
	d.setFault(func(f *csiFaults) { f.detachError = message })
}

// HangAttach makes the attacher add its finalizer and go no further, as while a cloud is slow.
func (d *CSIDriver) HangAttach(hang bool) {
	d.setFault(func(f *csiFaults) { f.attachHangs = hang })
}

// FailStage makes NodeStageVolume fail with the code Internal. An empty message ends the fault.
func (d *CSIDriver) FailStage(message string) {
	d.setFault(func(f *csiFaults) { f.stageError = message })
}

// HangStage makes NodeStageVolume hang past the kubelet's deadline. Meanwhile later calls for that volume are Aborted.
func (d *CSIDriver) HangStage(hang bool) {
	d.setFault(func(f *csiFaults) { f.stage.set(hang) })
}

// HangUnpublish does the same to NodeUnpublishVolume, as an umount that does not return would.
func (d *CSIDriver) HangUnpublish(hang bool) {
	d.setFault(func(f *csiFaults) { f.unpublish.set(hang) })
}
