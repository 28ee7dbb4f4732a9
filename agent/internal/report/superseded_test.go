package report

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

func TestAPodThatPassesToAnotherFindingOfItsReasonIsNotResolved(t *testing.T) {
	c := newCluster(t)
	own := c.finding("VolumeAttachedElsewhere", "uid-db", "db", "web")
	own.Owner = diagnose.OwnerWorkload
	c.pass(time.Minute, own)
	c.pass(time.Minute, c.finding("VolumeAttachedElsewhere", "disk.csi", "db"))
	c.wantEvents("db VolumeAttachedElsewhere x1", "db VolumeAttachedElsewhere x1", "n1 VolumeAttachedElsewhere x1", "web VolumeAttachedElsewhere x1", "web Resolved x1")
}

func TestOneOfAPodsTwoVolumesIsResolvedByItself(t *testing.T) {
	c := newCluster(t)
	first, second := c.finding("MountStale", "a", "db"), c.finding("MountStale", "b", "db")
	c.pass(time.Minute, first, second)
	c.pass(time.Minute, second)
	c.wantEvents("db MountStale x1", "db MountStale x1", "n1 MountStale x1", "n1 MountStale x1", "db Resolved x1", "n1 Resolved x1")
}
