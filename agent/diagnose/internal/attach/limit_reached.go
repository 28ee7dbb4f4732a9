package attach

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var volumeAttachLimitReached = rule.Entry{
	Reason:         "VolumeAttachLimitReached",
	Condition:      rule.VolumeAttachProblem,
	Owner:          rule.OwnerNode,
	EventAfter:     rule.PlainDelay,
	ConditionAfter: rule.ConditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         []rule.Stage{rule.StageAttach},
	Breaks:         rule.PartAttachment,
	Hides:          rule.Symptoms{Reasons: []rule.Reason{"VolumeNotAttached"}},
	Meaning: "A pod's volume fails to attach because the machine has all the volumes that it can take. " +
		"The scheduler goes by the limit in the CSINode, which does not count network interfaces, or disks that were attached since the driver started.",
	ClearedBy: "The volume is attached, or the pod is deleted.",
	Steps: []rule.Step{
		{ID: "move-pod", Text: "Cordon the node and delete the pod, so that its controller makes one elsewhere. Or move another pod that has a volume."},
		{ID: "lower-limit", AfterNext: true, Text: "If the machine takes fewer than its CSINode says, lower that with the driver's option for reserved attachments, and restart the driver's pod."},
		{ID: "detach-by-hand", Risk: rule.RiskDataLoss, Text: "Detaching a disk in the cloud's console to make room loses the writes of the pod that uses it."},
	},
	Patterns: limitPatterns,
	Needs:    []rule.Need{rule.NeedPods, rule.NeedMounts, rule.NeedStorage, rule.NeedAPI},
	Rule:     rule.PerWaitingPod(findAttachLimitReached),
	Saved:    rule.Saved{Patterns: savedLimitPatterns, Read: readAttachLimit},
}

// limitPatterns leave out a bare ResourceExhausted, which drivers also give for a cloud's rate limit.
var limitPatterns = facts.ErrorPatterns{
	{Marker: "Attachment limit exceeded"}, {Marker: "AttachmentLimitExceeded"}, // AWS
	{Marker: "attached to a VM of this size is"},                                      // Azure
	{Marker: "Exceeded limit 'maximum_persistent_disks'"},                             // GCE
	{Marker: "maximum allowed number of disk devices"},                                // OpenStack
	{Marker: "max number of attachments per server"},                                  // Hetzner
	{Marker: "max number of volumes ("},                                               // Linode
	{Marker: "cannot attach more than "},                                              // DigitalOcean
	{Marker: "MaximumDataDisksExceeded"}, {Marker: "could not find enough disk luns"}, // Azure
	{Marker: "exceed max volume count", Variant: byScheduler},
}

const byScheduler = "scheduler"

// savedLimitPatterns have the words of older plugins, and of any other driver.
func savedLimitPatterns() []facts.ErrorPattern {
	return []facts.ErrorPattern{
		{Marker: "AttachVolume.", Regexp: regexp.MustCompile(`(?i)(?:max(?:imum)?|too many|limit (?:of|on)) (?:allowed |number of |\d+ |attached |data |EBS |persistent.)*(?:volumes|disks|attachments)\b` +
			`|(?:volume|disk|attach(?:ment)?) limit (?:\w+ ){0,3}(?:reached|exceeded)|no (?:more )?(?:device )?names available|no (?:free|empty|available) (?:slot|lun)|all LUNs are used`)},
		{Marker: "because missing SCSI controller"}, // vSphere, when all four are full
		{Marker: "MaxVolumeCount", Variant: byScheduler},
	}
}

var statedLimit = regexp.MustCompile(`(?:VM of this size is |number of (?:disk devices|volumes) \(|cannot attach more than |maximum_persistent_disks'.* Limit: )(\d+)`)

// lackOfRoom is too vague by itself, and counts only on a node that is at its limit.
var lackOfRoom = regexp.MustCompile(`(?i)ResourceExhausted|limit|maximum|too many|no (?:free|available|more)`)

func limitIn(text string) (limit int) {
	if m := statedLimit.FindStringSubmatch(text); m != nil {
		limit, _ = strconv.Atoi(m[1]) // One that is too large is not known.
	}
	return limit
}

func findAttachLimitReached(v *rule.View, pod *rule.WaitingPod) (rule.WaitCause, bool) {
	volume, b, ok := attachCause(v, pod, facts.AttachFailed)
	a := volume.Attachment
	_, said := limitPatterns.Match(a.Error)
	if !ok || (!said && (a.Limit == 0 || a.Count < a.Limit || !lackOfRoom.MatchString(a.Error))) {
		return rule.WaitCause{}, false
	}
	b.Confirmed = v.Now
	b.Because = fmt.Sprintf("volume %s cannot be attached: the node has all the volumes that it can take.", volume.Name)
	switch limit := cmp.Or(limitIn(a.Error), a.Limit); {
	case a.Count == 0 && limit > 0:
		b.Detail = fmt.Sprintf("Its limit is %d.", limit)
	case a.Count == 0:
	case limit == 0:
		b.Detail = fmt.Sprintf("It has %d of %s, and its limit is not known.", a.Count, volume.Driver)
	case a.Count < limit:
		b.Detail = fmt.Sprintf("It has %d of %s, and a limit of %d, so other devices take up the rest.", a.Count, volume.Driver, limit)
	default:
		b.Detail = fmt.Sprintf("It has %d of %s, and a limit of %d.", a.Count, volume.Driver, limit)
	}
	b.Brief.Cause, b.Command = fmt.Sprintf("the node has all the volumes that it can take, so volume %s cannot be attached.", volume.Name), v.Cordon()
	b.Next = "cordon the node (" + b.Command + ") and delete the pod, so that its controller makes one elsewhere."
	b.Then = "To delete it, run " + rule.KubectlForPod("delete pod", pod.PodRef) + ". Or move another pod that has a volume."
	return b, true
}

func readAttachLimit(e *rule.LoggedError) {
	e.Subject, e.Summary = e.Signal.Variant, "a volume cannot be attached, because its node has all the volumes that it can take"
	if e.Signal.Variant == byScheduler {
		e.Stage, e.Summary = rule.StageScheduling, "the scheduler rules out nodes that have all the volumes that they can take"
		e.Next = "add a node in the volume's zone, or move pods that have volumes."
	} else if limit := limitIn(e.Signal.Error); limit > 0 {
		e.Note = fmt.Sprintf("The limit is %d.", limit)
	}
}
