// Package hold says whether a node still has a volume.
package hold

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// maxSentences bounds each list of a Verdict.
const maxSentences = 12

// Inquiry is the facts that were gathered to answer one question about one volume.
type Inquiry struct {
	Volume facts.VolumeID
	Asked  time.Time
	// Snapshot was taken at Observed. StalePods says that its watch was broken.
	Snapshot  *facts.Snapshot
	Observed  time.Time
	StalePods bool
	// Listed are the pods that the API gave after Asked, if ListHealth is working.
	Listed     facts.Pods
	ListHealth facts.Health
	Search     facts.VolumeSearch
}

// Verdict says, in sentences, whether the node still has a volume.
type Verdict struct {
	// Uses prove that the node has the volume. Unknowns are the reasons why it cannot be called released, even with no use.
	Uses, Unknowns []string
	// Release says what was checked. It is empty unless the volume is released.
	Release []string
}

// Judge calls a volume released only on proof: a detach on a wrong answer gives it two writers.
func (q Inquiry) Judge() Verdict {
	v := rule.NewView(q.Snapshot, q.Observed)
	for i, pod := range q.Listed.Items {
		v.PodByDirUID[pod.DirUID] = &q.Listed.Items[i]
	}
	c := Verdict{Uses: sentences(q.uses(v)), Unknowns: sentences(slices.Concat(q.unidentified(), q.busyDevices(), q.userspaceClients(v), q.pending(v), q.namingPods(v), q.missingFacts()))}
	if len(c.Uses)+len(c.Unknowns) > 0 {
		return c
	}
	device := fmt.Sprintf("Going by %s, no device on this node is the volume.", q.Search.By)
	if len(q.Search.Devices) > 0 {
		device = fmt.Sprintf("Going by %s, the volume is %s, which by the kernel's own count nothing has open. It has no mount in any namespace, and no I/O.", q.Search.By, q.nameDevices())
	}
	c.Release = []string{device, "The kubelet has no mount, directory or failing operation for it, and no pod on this node names it."}
	for _, d := range q.Search.Devices {
		if d.Session.Name != "" {
			c.Release = append(c.Release, fmt.Sprintf("The node is still logged in to its iSCSI target, by %s to portal %s.", d.Session.Name, d.Session.Portal))
		}
	}
	return c
}

// sentences drops repeats, and replaces all after maxSentences with their number.
func sentences(all []string) []string {
	kept := rule.WithoutRepeats(all)
	if more := len(kept) - maxSentences; more > 0 {
		return append(kept[:maxSentences], fmt.Sprintf("There %s %d more.", rule.Plural(more, "is", "are"), more))
	}
	return kept
}

func (q Inquiry) nameDevices() string {
	var names []string
	for _, d := range q.Search.Devices {
		names = append(names, "/dev/"+d.Name)
	}
	return rule.List(names)
}

func namePodDir(v *rule.View, uid string) string {
	if pod := v.PodByDirUID[uid]; pod != nil {
		return "pod " + pod.String()
	}
	return "the pod with UID " + uid
}

func (q Inquiry) uses(v *rule.View) (uses []string) {
	mounts, holders := q.Search.Mounts, q.Search.Users.Holders
	for _, mount := range mounts {
		switch {
		case mount.Kind == facts.Block:
			uses = append(uses, fmt.Sprintf("It is mapped as a raw device for %s.", namePodDir(v, mount.PodDirUID)))
		case mount.Kind != facts.Staged:
			uses = append(uses, fmt.Sprintf("It is mounted for %s.", namePodDir(v, mount.PodDirUID)))
		case !slices.ContainsFunc(mounts, facts.VolumeMount.GivesVolume):
			uses = append(uses, fmt.Sprintf("It is staged at %s.", mount.Path))
		}
	}
	isMounted := len(mounts) > 0 || slices.ContainsFunc(holders, func(h facts.Holder) bool { return h.Hold == facts.OtherMount || h.Hold == facts.MountNamespace })
	for _, holder := range holders {
		// Every container that sees the kubelet's directory has a copy of its mounts.
		if holder.Hold != facts.MountNamespace || len(mounts) == 0 {
			uses = append(uses, fmt.Sprintf("It is held by %s.", rule.DescribeHolder(v, holder, true)))
		}
	}
	for _, d := range q.Search.Devices {
		if d.Mapping != "" {
			uses = append(uses, fmt.Sprintf("/dev/%s maps %s.", d.Name, d.Mapping))
		}
		if d.Filesystem == "" || isMounted {
			continue
		}
		uses = append(uses, fmt.Sprintf("Its %s filesystem on /dev/%s is live though no mount shows it, as after a lazy unmount.", d.Filesystem, d.Name))
		if len(holders) == 0 {
			uses = append(uses, q.suspects(v)...)
		}
	}
	if len(uses) == 0 {
		return q.unseenUses()
	}
	return uses
}

// unseenUses are those that only the kernel's count shows.
func (q Inquiry) unseenUses() (uses []string) {
	for _, d := range q.Search.Devices {
		switch d.Openers {
		case facts.Claimed:
			uses = append(uses, fmt.Sprintf("/dev/%s is open exclusively, by a user that the search cannot name, such as swap, an iSCSI target in the kernel, or a filesystem that no mount shows.", d.Name))
		case facts.KeptOpen:
			uses = append(uses, fmt.Sprintf("/dev/%s is open, by a user that the search cannot name, such as a process with a device file of its own.", d.Name))
		}
	}
	return uses
}

func (q Inquiry) suspects(v *rule.View) (all []string) {
	for _, holder := range q.Search.Users.Detached {
		all = append(all, fmt.Sprintf("It may be held by %s, which is on a filesystem that was unmounted lazily.", rule.DescribeHolder(v, holder, true)))
	}
	return all
}

func (q Inquiry) unidentified() []string {
	s := q.Search
	switch {
	case s.Identified, len(s.Gaps) > 0:
		return nil
	case len(s.Devices) > 0:
		return []string{fmt.Sprintf("The volume may be %s, but the agent cannot prove that.", q.nameDevices())}
	case len(s.Gone) > 0:
		return []string{fmt.Sprintf("The volume was /dev/%s, and the agent cannot tell which device it is now.", s.Gone[0])}
	case len(s.Past) > 0:
		return []string{fmt.Sprintf("The volume has no device of its own (%s), so nothing on this node can prove that its last user has gone.", s.Past[0].FSType)}
	}
	return []string{"The agent does not know which device the volume is: it has not seen it mounted since it started, and no device bears its name."}
}

func (q Inquiry) busyDevices() (unknowns []string) {
	for _, d := range q.Search.Devices {
		if why := whyNotIdle(d); why != "" {
			unknowns = append(unknowns, fmt.Sprintf("/dev/%s %s.", d.Name, why))
		}
	}
	for _, d := range q.Search.Related {
		relation := "has the volume's WWID and so may be the same disk"
		if d.IsDisk {
			relation = "is the disk that the volume is a part of"
		}
		if why := whyNotIdle(d.VolumeDevice); why != "" {
			unknowns = append(unknowns, fmt.Sprintf("/dev/%s, which %s, %s.", d.Name, relation, why))
		}
	}
	return unknowns
}

// whyNotIdle is empty only for a device that is proved idle.
func whyNotIdle(d facts.VolumeDevice) string {
	switch {
	case d.InFlight > 0:
		return "has I/O in flight"
	case d.CutOff:
		return "has no path that works, and the kernel may hold writes for it that its counters do not show"
	case d.Active:
		return "did I/O during the search"
	case d.Openers == facts.Uncounted:
		return "may have a user that only the kernel knows of"
	case d.Openers != facts.NoOpener:
		return "was open during the search"
	}
	return ""
}

func (q Inquiry) userspaceClients(v *rule.View) (unknowns []string) {
	for _, client := range q.Search.Users.Clients {
		unknowns = append(unknowns, fmt.Sprintf("The process %s has a client library for this kind of storage, with which it may use the volume without a device.", rule.DescribeProcess(v, client, true)))
	}
	return unknowns
}

func (q Inquiry) pending(v *rule.View) (unknowns []string) {
	for _, path := range q.Search.Directories {
		unknowns = append(unknowns, fmt.Sprintf("The kubelet is setting it up, or has not finished taking it down: %s is there.", path))
	}
	for _, series := range v.Log.Series {
		// A set-up that failed is over once the volume has been mounted.
		recovered := series.Kind == facts.MountFailed && slices.ContainsFunc(q.Search.Past, func(past facts.PastMount) bool {
			return past.GivesVolume() && past.Last.After(series.Time)
		})
		if (series.Kind == facts.MountFailed || series.Kind == facts.UnmountFailed) && v.IsLive(series) && q.isNamedIn(series) && !recovered {
			unknowns = append(unknowns, fmt.Sprintf("An operation on it failed at %s, and may be retried or still be running until %s: %s",
				rule.Stamp(series.Time), rule.Stamp(series.Time.Add(series.Kind.MaxQuiet())), series.Error))
		}
	}
	return unknowns
}

func (q Inquiry) isNamedIn(series facts.Series) bool {
	words := strings.FieldsFunc(series.Error, func(r rune) bool { return strings.ContainsRune(` "'\/^:,()[]`, r) })
	return slices.ContainsFunc([]string{q.Volume.Name, q.Volume.Handle, q.Volume.RBDImage}, func(name string) bool {
		last := name[strings.LastIndexByte(name, '/')+1:]
		return last != "" && (series.Volume == name || slices.Contains(words, last))
	})
}

// namingPods finds the pods that name the volume's claim. It checks both lists, as either may come from an apiserver that is behind.
func (q Inquiry) namingPods(v *rule.View) (unknowns []string) {
	for _, pod := range slices.Concat(q.Listed.Items, v.Pods.Items) {
		for _, volume := range pod.Volumes {
			switch {
			case volume.Claim == "":
			case pod.Namespace+"/"+volume.Claim == q.Volume.Claim:
				unknowns = append(unknowns, fmt.Sprintf("Pod %s is on this node and names its claim.", pod))
			case q.Volume.Claim == "" && pod.State == facts.PodCreating:
				unknowns = append(unknowns, fmt.Sprintf("Pod %s waits on this node for a claim, and the volume's claim was not given.", pod))
			}
		}
	}
	return unknowns
}

func (q Inquiry) missingFacts() (unknowns []string) {
	for _, gap := range q.Search.Gaps {
		unknowns = append(unknowns, "The search is incomplete: "+gap+".")
	}
	if q.Search.Users.Partial {
		unknowns = append(unknowns, "Some processes could not be searched. Before Linux 5.14, the agent needs the capability DAC_READ_SEARCH for that.")
	}
	s := q.Snapshot
	for _, probe := range []struct {
		source string
		health facts.Health
	}{{"a fresh list of this node's pods", q.ListHealth}, {"the watch on this node's pods", s.Health[facts.PodsProbe]}, {"the kubelet's log", s.Health[facts.KubeletLogProbe]}, {"the mounts", s.Health[facts.MountsProbe]}, {"the rbd devices", s.Health[facts.RBDProbe]}} {
		if !probe.health.Working {
			unknowns = append(unknowns, fmt.Sprintf("The agent lacks %s: %s.", probe.source, cmp.Or(probe.health.Failure, "no answer yet")))
		}
	}
	if q.StalePods {
		unknowns = append(unknowns, "The watch on this node's pods is broken.")
	}
	if s.Runtime.KubeletStopped {
		unknowns = append(unknowns, "The kubelet is not running, and may mount the volume when it starts.")
	}
	if q.Observed.Before(q.Asked) {
		unknowns = append(unknowns, fmt.Sprintf("The agent has not read the kubelet's log since %s.", rule.Stamp(q.Observed)))
	}
	return unknowns
}
