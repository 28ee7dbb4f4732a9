package cluster

import (
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

// Survey is all that bears on many pods. It has what a Pod has for each, from a few lists.
type Survey struct {
	// Total counts the pods, and Failed those of them that have ended in failure.
	Total, Failed int
	// Suspects are those that may be stuck.
	Suspects []corev1.Pod
	Nodes    List[corev1.Node]
	// Events are the suspects', by UID. NodeEvents are those in the agents' name, by node.
	Events     map[types.UID][]corev1.Event
	NodeEvents map[string][]corev1.Event
	// EventsUnread says that the Events could not be read. Only they show a controller that cannot create its pods.
	EventsUnread bool
	// Agents has the answers, by node. Statuses stand in for some of those that are missing.
	Agents   map[string]*api.Node
	Statuses map[string]*facts.Statuses
	// Chains has the suspects' claims, by NAMESPACE/NAME.
	Chains map[string]*Chain
	// Holders are the pods that have a volume on one node while a suspect waits for it on another.
	Holders   List[corev1.Pod]
	Attachers []Attacher
}

// A surveyor reads a Survey.
type surveyor struct {
	*reader
	Survey
	// namespace is empty for all.
	namespace string
	// alsoAsk names a node whose agent is asked whatever its pods show.
	alsoAsk string
	// withFailed makes suspects of the pods that have failed, which are otherwise over and done with.
	withFailed bool

	events map[types.UID][]corev1.Event

	nodes       map[string]*corev1.Node
	attachments func() List[storagev1.VolumeAttachment]
}

func (r *reader) newSurveyor(namespace string) *surveyor {
	return &surveyor{reader: r, namespace: namespace, attachments: sync.OnceValue(r.listAttachments)}
}

// listPods reads the pods that q selects and keep accepts, and meanwhile the Events and the Nodes.
func (s *surveyor) listPods(q query, keep func(*corev1.Pod) bool) ([]corev1.Pod, error) {
	var reading sync.WaitGroup
	defer reading.Wait()
	reading.Go(s.readEventsAndNodes)
	q.resource, q.namespace, q.atOnce = podResource, s.namespace, true
	pods, err := tryList(s.reader, q, func(pod *corev1.Pod) bool {
		pod.ManagedFields = nil
		return keep == nil || keep(pod)
	})
	return pods.Items, err
}

// readEventsAndNodes takes all the Events at once, since the apiserver goes through them all for any selection.
// The Nodes come last, so that they have the key of each agent that has signed one.
func (s *surveyor) readEventsAndNodes() {
	s.events = map[types.UID][]corev1.Event{}
	s.EventsUnread = !list(s.reader, query{resource: eventResource, namespace: s.namespace, fields: "reason!=Scheduled", atOnce: true}, func(event *corev1.Event) bool {
		// A tenant can write an Event about any object, but only in its own namespace.
		if about := event.InvolvedObject; about.Namespace == event.Namespace {
			event.ManagedFields = nil
			s.events[about.UID] = append(s.events[about.UID], *event)
		}
		return false
	}).Known
	s.NodeEvents = byObject(s.nodeEvents())
	s.Nodes = list(s.reader, query{resource: nodeResource, atOnce: true}, slim)
	s.nodes = byName(s.Nodes.Items)
}

func byName(nodes []corev1.Node) map[string]*corev1.Node {
	named := map[string]*corev1.Node{}
	for i := range nodes {
		named[nodes[i].Name] = &nodes[i]
	}
	return named
}

// examine picks the suspects among the pods, and reads what bears on them.
func (s *surveyor) examine(pods []corev1.Pod) {
	s.Total, s.Events = len(pods), map[types.UID][]corev1.Event{}
	troubled, ask := s.troubledNodes(), map[string]bool{s.alsoAsk: true}
	var bystanders []*corev1.Pod
	for i := range pods {
		pod, node := &pods[i], pods[i].Spec.NodeName
		if pod.Status.Phase == corev1.PodFailed && pod.DeletionTimestamp == nil {
			s.Failed++
		}
		if s.isSuspect(pod) {
			s.addSuspect(pod)
			ask[node] = ask[node] || !isFinished(pod) || pod.DeletionTimestamp != nil
		} else if !isFinished(pod) {
			bystanders, ask[node] = append(bystanders, pod), ask[node] || troubled[node]
		}
	}
	maps.DeleteFunc(ask, func(node string, wanted bool) bool {
		return !wanted || node == "" || (s.Nodes.Known && s.nodes[node] == nil)
	})

	var asking sync.WaitGroup
	asking.Go(func() { s.Agents = s.askNodes(slices.Sorted(maps.Keys(ask)), s.nodes) })
	s.Chains = s.chainsOfPods(s.Suspects)
	s.readWhatHoldsVolumes()
	asking.Wait()

	// A pod can be Ready while its volume hangs, or is read-only.
	named, before := s.namedByAgents(), len(s.Suspects)
	for _, pod := range bystanders {
		if named[pod.Namespace+"/"+pod.Name] {
			s.addSuspect(pod)
		}
	}
	for name, chain := range s.chainsOfPods(s.Suspects[before:]) {
		if s.Chains[name] == nil {
			s.Chains[name] = chain
		}
	}
	s.readStatuses()
}

// isSuspect goes by the API alone. It errs towards true, since the rules have the last word.
func (s *surveyor) isSuspect(pod *corev1.Pod) bool {
	switch node := s.nodes[pod.Spec.NodeName]; {
	case pod.DeletionTimestamp != nil:
		return true
	case isFinished(pod):
		return s.withFailed && pod.Status.Phase == corev1.PodFailed
	case !isPodReady(pod), node == nil && s.Nodes.Known, node != nil && !isReady(node):
		return true
	case slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.RestartCount > 0 }) && new(objects.Pod(pod)).StoppedLately(s.now()):
		return true
	default:
		open, unverified := agentEvents(s.events[pod.UID], node, s.now())
		return len(open)+len(unverified) > 0
	}
}

func (s *surveyor) addSuspect(pod *corev1.Pod) {
	s.Suspects, s.Events[pod.UID] = append(s.Suspects, *pod), s.events[pod.UID]
}

// troubledNodes are those whose agents have told the API of a finding.
func (s *surveyor) troubledNodes() map[string]bool {
	troubled, c := map[string]bool{}, &facts.Cluster{Time: s.now()}
	for name, node := range s.nodes {
		findings, _ := lastReported(c, node, s.NodeEvents[name])
		troubled[name] = len(findings) > 0
	}
	return troubled
}

func (s *surveyor) namedByAgents() map[string]bool {
	named := map[string]bool{}
	for _, answer := range s.Agents {
		for _, f := range answer.Findings {
			for _, pod := range f.Pods {
				named[pod] = true
			}
		}
	}
	return named
}

func (s *surveyor) chainsOfPods(pods []corev1.Pod) map[string]*Chain {
	var claims []key
	for i := range pods {
		claims = append(claims, claimsOf(&pods[i])...)
	}
	chains := s.chainsOf(claims)
	for _, chain := range chains {
		if claim := chain.Claim.Value; claim != nil && claim.Status.Phase != corev1.ClaimBound {
			chain.Events = List[corev1.Event]{Items: s.events[claim.UID], Known: !s.EventsUnread}
		}
	}
	attachChains(chains, s.attachments)
	return chains
}

func claimsOf(pod *corev1.Pod) (claims []key) {
	for _, name := range objects.ClaimsOf(pod) {
		claims = append(claims, key{Namespace: pod.Namespace, Name: name})
	}
	return claims
}

// readWhatHoldsVolumes reads the attachers of the volumes that suspects wait for, and the pods that have those volumes elsewhere.
func (s *surveyor) readWhatHoldsVolumes() {
	drivers, holders, held := map[string]bool{}, map[string]bool{}, map[key]bool{}
	for i := range s.Suspects {
		pod := &s.Suspects[i]
		for _, claim := range claimsOf(pod) {
			chain := s.Chains[claim.String()]
			if !waitsToAttach(pod, chain, s.nodes[pod.Spec.NodeName]) {
				continue
			}
			drivers[chain.Driver()] = true
			for _, node := range otherNodesOf(chain, pod.Spec.NodeName, s.Nodes.Items) {
				holders[node], held[claim] = true, true
			}
		}
	}
	delete(drivers, "")
	s.Attachers = s.attachers(slices.Sorted(maps.Keys(drivers)))

	selectors := []string{""}
	if len(holders) <= maxGets {
		selectors = nil
		for _, node := range slices.Sorted(maps.Keys(holders)) {
			selectors = append(selectors, "spec.nodeName="+node)
		}
	}
	s.Holders.Known = true
	for _, fields := range selectors {
		found := list(s.reader, query{resource: podResource, namespace: s.namespace, fields: fields, atOnce: true}, func(pod *corev1.Pod) bool {
			return slices.ContainsFunc(claimsOf(pod), func(claim key) bool { return held[claim] })
		})
		s.Holders = List[corev1.Pod]{Items: append(s.Holders.Items, found.Items...), Known: s.Holders.Known && found.Known}
	}
}

// waitsToAttach reports whether a pod that has yet to start lacks the volume on its node, which may be nil.
func waitsToAttach(pod *corev1.Pod, chain *Chain, node *corev1.Node) bool {
	if pod.Spec.NodeName == "" || pod.Status.Phase != corev1.PodPending || pod.DeletionTimestamp != nil || chain.Volume.Value == nil || chain.NoAttach {
		return false
	} else if chain.CSI() == nil {
		return !chain.AttachedTo(node)
	}
	return !slices.ContainsFunc(chain.Attachments.Items, func(a storagev1.VolumeAttachment) bool {
		return a.Spec.NodeName == pod.Spec.NodeName && objects.StateOf(&a).State == facts.Attached
	})
}

// otherNodesOf names the nodes but own that have the volume. Only an in-tree one takes a search of the Nodes.
func otherNodesOf(chain *Chain, own string, nodes []corev1.Node) (others []string) {
	for _, attachment := range chain.Attachments.Items {
		others = append(others, attachment.Spec.NodeName)
	}
	if chain.CSI() == nil {
		for i := range nodes {
			if chain.AttachedTo(&nodes[i]) {
				others = append(others, nodes[i].Name)
			}
		}
	}
	return slices.DeleteFunc(others, func(node string) bool { return node == own })
}

// readStatuses reads all the pods of some nodes whose agents have not answered, and where a suspect was stopped lately.
func (s *surveyor) readStatuses() {
	var names []string
	for i := range s.Suspects {
		name := s.Suspects[i].Spec.NodeName
		if s.Agents[name] == nil && s.nodes[name] != nil && len(names) < maxUnwatched && !slices.Contains(names, name) && new(objects.Pod(&s.Suspects[i])).StoppedLately(s.now()) {
			names = append(names, name)
		}
	}
	found := make([]*facts.Statuses, len(names))
	workqueue.ParallelizeUntil(s.ctx, requestsAtOnce, len(names), func(i int) { found[i] = s.statusesOn(s.nodes[names[i]]) })
	s.Statuses = map[string]*facts.Statuses{}
	for i, name := range names {
		s.Statuses[name] = found[i]
	}
}

// end is reader.end, with what could not be seen in an order that does not depend on which request ended first.
func (s *surveyor) end() (Basis, error) {
	slices.Sort(s.unseen)
	return s.reader.end()
}
