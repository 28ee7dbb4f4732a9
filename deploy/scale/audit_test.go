//go:build root && scale

package scale

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// request is an agent's, as an apiserver logged it.
type request struct {
	AuditID, Verb, RequestURI, UserAgent string
	Received                             time.Time `json:"requestReceivedTimestamp"`
	Answered                             time.Time `json:"stageTimestamp"`
	User                                 struct {
		Extra struct {
			Pod []string `json:"authentication.kubernetes.io/pod-name"`
		}
	}
	ObjectRef      struct{ Resource string }
	ResponseStatus struct{ Code int }
	// RequestObject has the fields of an Event, and of a patch of the conditions.
	RequestObject struct {
		Reason, Message string
		InvolvedObject  struct{ Kind string }
		Status          struct{ Conditions []corev1.NodeCondition }
	}
}

// node is empty if the apiserver could not tell who asked.
func (r request) node() string { return strings.Join(r.User.Extra.Pod, "") }

func (r request) kind() string {
	path, _, _ := strings.Cut(r.RequestURI, "?")
	return r.Verb + " " + cmp.Or(r.ObjectRef.Resource, path)
}

func (r request) succeeded() bool { return r.ResponseStatus.Code/100 == 2 }

func (r request) sets(name diagnose.Condition, status corev1.ConditionStatus) bool {
	return r.succeeded() && slices.ContainsFunc(r.RequestObject.Status.Conditions, func(c corev1.NodeCondition) bool {
		return string(c.Type) == string(name) && c.Status == status
	})
}

// audit is what has been read of the apiservers' logs.
type audit struct {
	offsets [cluster.FleetSize]int64
	// byID has each request once, though a watch is logged as it begins and as it ends.
	byID map[string]request
}

func (a *audit) read(server int, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if _, err := file.Seek(a.offsets[server], io.SeekStart); err != nil {
		return err
	}
	for lines := bufio.NewReader(file); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil // The rest of a line may be yet to come.
		}
		var r request
		if err := cmp.Or(err, json.Unmarshal(line, &r)); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		a.offsets[server] += int64(len(line))
		if _, known := a.byID[r.AuditID]; !known && r.UserAgent == agentName {
			a.byID[r.AuditID] = r
		}
	}
}

// requests are in the order of their arrival.
type requests []request

// requestsSince reads all the apiservers' logs.
func (c *fleet) requestsSince(t *testing.T, since time.Time) requests {
	t.Helper()
	for server := range cluster.FleetSize {
		must(t, c.audit.read(server, c.AuditLogOf(server)))
	}
	all := slices.SortedFunc(maps.Values(c.audit.byID), func(a, b request) int { return a.Received.Compare(b.Received) })
	return requests(all).where(func(r request) bool { return !r.Received.Before(since) })
}

func (rs requests) where(keep func(request) bool) requests {
	return slices.DeleteFunc(slices.Clone(rs), func(r request) bool { return !keep(r) })
}

func (rs requests) before(end time.Time) requests {
	return rs.where(func(r request) bool { return r.Received.Before(end) })
}

func (rs requests) groupedBy(key func(request) string) map[string]requests {
	groups := map[string]requests{}
	for _, r := range rs {
		groups[key(r)] = append(groups[key(r)], r)
	}
	return groups
}

// mostWithin is the count in the busiest period of that length.
func (rs requests) mostWithin(length time.Duration) (most int) {
	first := 0
	for last, r := range rs {
		for r.Received.Sub(rs[first].Received) >= length {
			first++
		}
		most = max(most, last-first+1)
	}
	return most
}

// worstAgent is mostWithin for the agent that has the most. Each is charged with the requests that cannot be told apart.
func (rs requests) worstAgent(length time.Duration) (most int) {
	byNode := rs.groupedBy(request.node)
	for node, own := range byNode {
		if node != "" {
			most = max(most, own.mostWithin(length))
		}
	}
	return most + len(byNode[""])
}

// log prints the figures of a period.
func (rs requests) log(t *testing.T, what string, length time.Duration) {
	t.Helper()
	var kinds []string
	byKind := rs.groupedBy(func(r request) string { return fmt.Sprint(r.kind(), " ", r.ResponseStatus.Code) })
	for _, kind := range slices.Sorted(maps.Keys(byKind)) {
		kinds = append(kinds, fmt.Sprintf("%6.2f %s", float64(len(byKind[kind]))/float64(*agents), kind))
	}
	t.Logf("%s, %v: %.1f requests for the mean agent and %d for the worst; %d in the fleet's busiest second\n%s", what, length.Round(time.Second),
		float64(len(rs))/float64(*agents), rs.worstAgent(length), rs.mostWithin(time.Second), strings.Join(kinds, "\n"))
}
