package api

import (
	"net/url"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// VolumeQuery names a PersistentVolume, and says what is known of its storage.
type VolumeQuery struct {
	Name string
	// Claim is NAMESPACE/NAME, if it is bound.
	Claim string
	// Driver and Handle are CSI's.
	Driver, Handle string
	// RBDImage is POOL/IMAGE or POOL/NAMESPACE/IMAGE, for a Ceph block volume.
	RBDImage string
	// Target and LUN are for an iSCSI volume.
	Target, LUN string
}

// Values gives the query as the parameters of a URL.
func (q VolumeQuery) Values() url.Values {
	return url.Values{
		"name": {q.Name}, "claim": {q.Claim}, "driver": {q.Driver}, "handle": {q.Handle}, "rbdImage": {q.RBDImage}, "target": {q.Target}, "lun": {q.LUN},
	}
}

// ParseVolumeQuery is the inverse of Values.
func ParseVolumeQuery(values url.Values) VolumeQuery {
	return VolumeQuery{
		Name: values.Get("name"), Claim: values.Get("claim"), Driver: values.Get("driver"), Handle: values.Get("handle"), RBDImage: values.Get("rbdImage"),
		Target: values.Get("target"), LUN: values.Get("lun"),
	}
}

// Verdict says whether a node still has a volume.
type Verdict = facts.HoldVerdict

// The verdicts. Only Released makes a detach safe.
const (
	InUse    = facts.InUse
	Released = facts.Released
	Unknown  = facts.VerdictUnknown
)

// Hold is what a node's agent found in a search made for this very request.
// It does not cover the Node's status.volumesInUse, which the caller must check too.
type Hold struct {
	Node    string    `json:"node"`
	Volume  string    `json:"volume"`
	Time    time.Time `json:"time"`
	Verdict Verdict   `json:"verdict"`
	// Devices are those that are known to be, or to have been, the volume.
	Devices []string `json:"devices"`
	// Because has a sentence for each user of the volume, or for each thing that is uncertain, or else for what was checked.
	Because []string `json:"because"`
}

// NewHold gives the verdict on an inquiry that ended at now.
func NewHold(inquiry diagnose.Inquiry, now time.Time) Hold {
	verdict := inquiry.Judge()
	hold := Hold{Node: inquiry.Snapshot.Node.Name, Volume: inquiry.Volume.Name, Time: now.UTC(), Verdict: Unknown, Devices: []string{}, Because: verdict.Unknowns}
	if len(verdict.Uses) > 0 {
		hold.Verdict, hold.Because = InUse, verdict.Uses
	} else if len(verdict.Release) > 0 {
		hold.Verdict, hold.Because = Released, verdict.Release
	}
	for _, device := range inquiry.Search.Devices {
		hold.Devices = append(hold.Devices, "/dev/"+device.Name)
	}
	for _, name := range inquiry.Search.Gone {
		hold.Devices = append(hold.Devices, "/dev/"+name)
	}
	return hold
}
