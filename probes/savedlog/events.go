package savedlog

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// eventContext is the object that kubectl describe is describing.
type eventContext struct {
	name, namespace, node string
	// onlyNode is set if all the kubelet's Events name one node. The controllers' Events are then assigned to it too.
	onlyNode string
}

func onlyKubeletIn(head string) (node string) {
	for _, after := range strings.Split(head, " kubelet, ")[1:] {
		name := after[:max(0, strings.IndexAny(after, " \t"))]
		if !isName(name) || name != cmp.Or(node, name) {
			return ""
		}
		node = name
	}
	return strings.Clone(node)
}

// event is a row of kubectl's table of Events, without its message.
type event struct {
	reason string
	pod    facts.PodRef
	// claimsNodesleuth is true if the row names nodesleuth as its source. A table has no signature that could prove it.
	claimsNodesleuth bool
	facts.Span
}

// relevantReasons are those of Kubernetes' own Events about a volume, a sandbox or the node.
var relevantReasons = []string{
	"FailedMount", "FailedMapVolume", "FailedAttachVolume", "FailedDetachVolume", "FailedUnMount", "FailedScheduling", "FailedSync", "FailedKillPod",
	"SandboxChanged", "FailedCreatePodSandBox", "NetworkNotReady", "NodeNotReady", "ContainerGCFailed", "SuccessfulAttachVolume", "SuccessfulMountVolume",
}

const age = `(?:\d+[smhdy])+|<unknown>|<invalid>`

var (
	eventRow = regexp.MustCompile(`^(.*?)\b(?:Warning|Normal)\s+([A-Z]\w+)\s+(.*)`)
	// As in "3s (x5 over 2m)".
	eventAge = regexp.MustCompile(`(?:^|\s)(` + age + `)(?:\s+\(x(\d+) over (` + age + `)\))?(?:\s+|$)`)
	// Before 1.11 the first columns are two ages and a count.
	eventColumns = regexp.MustCompile(`^\s*(?:\S+\s+)?(` + age + `)\s+(` + age + `)\s+(\d+)\s+(?:(\S+?)(?:\.[0-9a-f]{16})?\s+Pod\s)?`)
	eventSource  = regexp.MustCompile(`^(?:spec\.\S+\s+)?(?:kubelet, (\S+)|kubelet|[\w-]+-(?:controller|scheduler)|(nodesleuth)(?:, \S+|\S*))\s+`)
	// kubectl get events shows no source, so ours are known by how they start.
	ourMessage = regexp.MustCompile(`^Since \d{4}-\S+Z, `)
	ageUnits   = map[byte]time.Duration{'s': time.Second, 'm': time.Minute, 'h': time.Hour, 'd': 24 * time.Hour, 'y': 365 * 24 * time.Hour}
)

func parseAge(text string) (total time.Duration) {
	for {
		digits, rest := cutDigits(text)
		if digits == "" || rest == "" || len(digits) > 4 {
			return total
		}
		total, text = total+time.Duration(number(digits))*ageUnits[rest[0]], rest[1:]
	}
}

// read notes the lines of a description that say whose Events follow.
func (c *eventContext) read(line string) bool {
	key, value, _ := strings.Cut(line, ":")
	value, _, _ = strings.Cut(strings.TrimSpace(value), "/")
	if !isName(value) && key != "Roles" {
		return false
	}
	switch key {
	case "Name":
		*c = eventContext{name: strings.Clone(value), onlyNode: c.onlyNode}
	case "Namespace":
		c.namespace = strings.Clone(value)
	case "Roles": // It is a Node.
		c.node = c.name
	case "Node":
		c.node = strings.Clone(value)
	default:
		return false
	}
	return true
}

// readEvent reads a row of kubectl describe, kubectl get events or kubectl events.
func (s *inputState) readEvent(line string) (e event, node, text string, ok bool) {
	if !strings.Contains(line, "Warning") && !strings.Contains(line, "Normal") {
		return e, "", "", false
	}
	m := eventRow.FindStringSubmatch(line)
	if m == nil {
		return e, "", "", false
	}
	lead, text := m[1], m[3]
	e.reason, e.Count, node = m[2], 1, cmp.Or(s.events.node, s.events.onlyNode)
	if s.events.namespace != "" {
		e.pod = facts.PodRef{Namespace: s.events.namespace, Name: s.events.name}
	}
	var ages []string
	if columns := eventColumns.FindStringSubmatch(lead); columns != nil {
		ages = []string{"", columns[1], columns[3], columns[2]}
		if columns[4] != "" {
			e.pod = facts.PodRef{Name: columns[4]}
		}
	} else if ages = eventAge.FindStringSubmatch(lead); ages != nil {
		if namespace, _, _ := strings.Cut(strings.TrimSpace(lead), " "); namespace != ages[1] {
			e.pod.Namespace = namespace
		}
	} else if ages = eventAge.FindStringSubmatch(text); ages != nil && strings.HasPrefix(text, ages[0]) && strings.TrimSpace(lead) == "" {
		text = text[len(ages[0]):]
	} else if ages = make([]string, 4); !slices.Contains(relevantReasons, e.reason) {
		return e, "", "", false
	}
	last, first := parseAge(ages[1]), parseAge(ages[3])
	e.First, e.Last = s.calendar.ago(max(first, last)), s.calendar.ago(last)
	if count, err := strconv.Atoi(ages[2]); err == nil && count > 0 && count < 1<<30 {
		if e.Count = count; first < last { // The old columns come in either order.
			e.Last = s.calendar.ago(first)
		}
	}

	object, rest, _ := strings.Cut(text, " ")
	if kind, name, ok := strings.Cut(object, "/"); ok && isName(object) && !has(kind, '.') {
		switch text = strings.TrimSpace(rest); strings.ToLower(kind) {
		case "pod":
			e.pod.Name = name
		case "node":
			e.pod, node = facts.PodRef{}, name
		default:
			e.pod = facts.PodRef{}
		}
	}
	if source := eventSource.FindStringSubmatch(text); source != nil {
		if text = text[len(source[0]):]; source[1] != "" {
			node = source[1]
		}
		e.claimsNodesleuth = source[2] != ""
	}
	e.claimsNodesleuth = e.claimsNodesleuth || ourMessage.FindStringSubmatch(text) != nil
	return e, node, text, true
}

const maxQuotedEvents = 20

// quoteEvent lists an Event in nodesleuth's name as unverified. It is not used as evidence.
func (s *inputState) quoteEvent(m *message) {
	if len(s.Unverified) < maxQuotedEvents {
		s.Unverified = append(s.Unverified, strconv.Quote(quote.Clean(m.event.reason+": "+strings.Join(m.lines, " "))))
	}
}
