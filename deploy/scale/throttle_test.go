//go:build root && scale

package scale

import (
	"context"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

const (
	crowded = "crowded"
	// blocker is the user whose requests fill the priority level.
	blocker = "blocker"
)

// throttle has API Priority and Fairness answer the agents with 429, until end is called. It moves
// them to a priority level that has no queue and the fewest seats, and keeps those seats taken.
func (c *fleet) throttle(t *testing.T) (end func()) {
	t.Helper()
	meta := func(kind string) metav1.TypeMeta {
		return metav1.TypeMeta{APIVersion: flowcontrolv1.SchemeGroupVersion.String(), Kind: kind}
	}
	all, name := []string{"*"}, metav1.ObjectMeta{Name: crowded}
	must(t, c.Create(t.Context(),
		&flowcontrolv1.PriorityLevelConfiguration{TypeMeta: meta("PriorityLevelConfiguration"), ObjectMeta: name, Spec: flowcontrolv1.PriorityLevelConfigurationSpec{
			Type: flowcontrolv1.PriorityLevelEnablementLimited,
			Limited: &flowcontrolv1.LimitedPriorityLevelConfiguration{
				NominalConcurrencyShares: new(int32(0)), BorrowingLimitPercent: new(int32(0)),
				LimitResponse: flowcontrolv1.LimitResponse{Type: flowcontrolv1.LimitResponseTypeReject},
			},
		}},
		&flowcontrolv1.FlowSchema{TypeMeta: meta("FlowSchema"), ObjectMeta: name, Spec: flowcontrolv1.FlowSchemaSpec{
			PriorityLevelConfiguration: flowcontrolv1.PriorityLevelConfigurationReference{Name: crowded}, MatchingPrecedence: 2,
			Rules: []flowcontrolv1.PolicyRulesWithSubjects{{
				Subjects: []flowcontrolv1.Subject{
					{Kind: flowcontrolv1.SubjectKindServiceAccount, ServiceAccount: &flowcontrolv1.ServiceAccountSubject{Namespace: agentName, Name: agentName}},
					{Kind: flowcontrolv1.SubjectKindUser, User: &flowcontrolv1.UserSubject{Name: blocker}},
				},
				ResourceRules:    []flowcontrolv1.ResourcePolicyRule{{Verbs: all, APIGroups: all, Resources: all, Namespaces: all, ClusterScope: true}},
				NonResourceRules: []flowcontrolv1.NonResourcePolicyRule{{Verbs: all, NonResourceURLs: all}},
			}},
		}},
	))

	ctx, stop := context.WithCancel(t.Context())
	var sitting sync.WaitGroup
	for server := range cluster.FleetSize {
		config := c.ConfigFor(server)
		config.Impersonate.UserName = blocker
		client, err := rest.HTTPClientFor(config)
		must(t, err)
		sitting.Go(func() {
			for ctx.Err() == nil {
				occupySeat(ctx, client, config.Host)
			}
		})
	}
	return func() {
		stop()
		sitting.Wait()
		_, err := c.Kubectl(t.Context(), "delete", "flowschema", crowded)
		must(t, err)
	}
}

// occupySeat holds a Priority and Fairness seat for a while, with a request that any user may make and whose body never comes.
// It holds it only briefly, because the first request may go to another priority level before the apiserver has the FlowSchema.
func occupySeat(ctx context.Context, client *http.Client, server string) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	body, silence := io.Pipe()
	defer context.AfterFunc(ctx, func() { _ = silence.Close() })()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, server+"/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", body)
	if err != nil {
		return
	}
	if response, err := client.Do(request); err == nil {
		_ = response.Body.Close()
		time.Sleep(20 * time.Millisecond) // An agent has the seat.
	}
}
