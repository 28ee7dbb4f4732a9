// Package uninstall removes the agent's conditions and public keys from the Nodes, which Kubernetes never does.
package uninstall

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/signing"
	"github.com/nodesleuth/nodesleuth/probes/quote"
	"github.com/nodesleuth/nodesleuth/probes/retry"
)

const (
	agentLabel = "app.kubernetes.io/name=nodesleuth"
	// A Node can be tens of kilobytes.
	pageSize       = 100
	requestRate    = 50
	requestTimeout = 30 * time.Second
	pollPeriod     = 2 * time.Second
	// After maxFailures in a row the command stops, as the fault is then not one Node's.
	maxFailures = 5
)

// Options configure RemoveConditions.
type Options struct {
	// Namespace is that of the agents' pods.
	Namespace string
	// Wait is how long those may take to go.
	Wait time.Duration
	// Force goes on although agents run.
	Force  bool
	DryRun bool
}

type remover struct {
	Options
	api *rest.RESTClient
	out io.Writer
}

// marked is a Node that has the agent's keys, or some of its conditions.
type marked struct {
	name       string
	conditions []corev1.NodeConditionType
}

// RemoveConditions prints what it does to out. It is safe to run again after a failure.
func RemoveConditions(ctx context.Context, config *rest.Config, options Options, out io.Writer) error {
	api, err := newClient(config)
	if err != nil {
		return err
	}
	r := remover{Options: options, api: api, out: out}
	if !r.DryRun {
		if err := r.awaitAgents(ctx); err != nil {
			return err
		}
	}
	// All pages are read first, since the token for the next one expires.
	nodes, total, err := r.markedNodes(ctx)
	if err != nil {
		return fmt.Errorf("cannot list the Nodes: %w", err)
	}
	var done, inARow int
	var failure error
	verb := "removed"
	if r.DryRun {
		verb = "would remove"
	}
	for _, node := range nodes {
		if err := r.clear(ctx, node); err != nil {
			r.say("%s: %v", node.name, err)
			if failure, inARow = err, inARow+1; inARow == maxFailures || ctx.Err() != nil {
				break
			}
			continue
		}
		done, inARow = done+1, 0
		r.say("%s: %s %d of its conditions", node.name, verb, len(node.conditions))
	}
	r.say("Nodes: %d in all, %d with nodesleuth's conditions; %s them from %d.", total, len(nodes), verb, done)
	if failure != nil {
		return fmt.Errorf("the conditions are still on %d of the Nodes; mend the cause and run this again: %w", len(nodes)-done, failure)
	}
	return nil
}

func newClient(config *rest.Config) (*rest.RESTClient, error) {
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.QPS, config.Burst, config.Timeout = requestRate, requestRate, requestTimeout
	return rest.RESTClientFor(config)
}

func (r remover) say(format string, args ...any) {
	_, _ = fmt.Fprintln(r.out, quote.Redact(fmt.Sprintf(format, args...))) // A closed pipe is no reason to stop halfway.
}

// awaitAgents fails while an agent would write its conditions back.
func (r remover) awaitAgents(ctx context.Context) error {
	for deadline, first := time.Now().Add(r.Wait), true; ; first = false {
		running, leaving, err := r.agents(ctx)
		switch {
		case err != nil && r.Force:
			r.say("Warning: cannot tell whether agents still run: %v", err)
			return nil
		case err != nil:
			return fmt.Errorf("cannot tell whether agents still run (--force goes on without knowing): %w", err)
		case len(running)+len(leaving) == 0:
			return nil
		case time.Now().Before(deadline):
			if first {
				r.say("Waiting up to %s for the agents in namespace %s to go.", r.Wait, r.Namespace)
			}
		case len(running) > 0 && !r.Force:
			return fmt.Errorf("agents still run on %s, and would write the conditions back: uninstall them first, or give --force", abridge(running))
		default:
			// A pod on a dead node is never seen to end.
			r.say("Warning: agents' pods remain on %s. One that still runs, and still may, will write its conditions back.", abridge(append(running, leaving...)))
			return nil
		}
		if !retry.Sleep(ctx, min(pollPeriod, time.Until(deadline))) {
			return context.Cause(ctx)
		}
	}
}

// agents returns the nodes of the agents' pods, by whether they are being deleted.
func (r remover) agents(ctx context.Context) (running, leaving []string, _ error) {
	err := r.pager(r.Namespace, "pods", &corev1.PodList{}).EachListItem(ctx, metav1.ListOptions{LabelSelector: agentLabel}, func(item runtime.Object) error {
		switch pod := item.(*corev1.Pod); {
		case pod.Spec.NodeName == "" || pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded:
		case pod.DeletionTimestamp == nil:
			running = append(running, pod.Spec.NodeName)
		default:
			leaving = append(leaving, pod.Spec.NodeName)
		}
		return nil
	})
	return running, leaving, err
}

func (r remover) markedNodes(ctx context.Context) (nodes []marked, total int, _ error) {
	own := diagnose.Conditions()
	err := r.pager("", "nodes", &corev1.NodeList{}).EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		item := object.(*corev1.Node)
		node := marked{name: item.Name}
		for _, condition := range item.Status.Conditions {
			if slices.Contains(own, diagnose.Condition(condition.Type)) {
				node.conditions = append(node.conditions, condition.Type)
			}
		}
		if _, hasKeys := item.Annotations[signing.KeysAnnotation]; hasKeys || len(node.conditions) > 0 {
			nodes = append(nodes, node)
		}
		total++
		return nil
	})
	return nodes, total, err
}

// pager decodes each page into a copy of the empty list.
func (r remover) pager(namespace, resource string, empty runtime.Object) *pager.ListPager {
	return &pager.ListPager{PageSize: pageSize, PageFn: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page := empty.DeepCopyObject()
		return page, r.api.Get().Namespace(namespace).Resource(resource).VersionedParams(&options, metav1.ParameterCodec).Do(ctx).Into(page)
	}}
}

// clear deletes by type, and so cannot undo what the kubelet writes meanwhile.
func (r remover) clear(ctx context.Context, node marked) error {
	if r.DryRun {
		return nil
	}
	type deletion struct {
		Type      corev1.NodeConditionType `json:"type"`
		Directive string                   `json:"$patch"`
	}
	var patch struct {
		Metadata struct {
			Annotations map[string]*string `json:"annotations"`
		} `json:"metadata"`
		Status struct {
			// A null would remove everyone's.
			Conditions []deletion `json:"conditions,omitempty"`
		} `json:"status"`
	}
	patch.Metadata.Annotations = map[string]*string{signing.KeysAnnotation: nil}
	for _, condition := range node.conditions {
		patch.Status.Conditions = append(patch.Status.Conditions, deletion{condition, "delete"})
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	err = r.api.Patch(types.StrategicMergePatchType).Resource("nodes").Name(node.name).SubResource("status").Body(body).Do(ctx).Error()
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func abridge(nodes []string) string {
	const named = 3
	slices.Sort(nodes)
	if nodes = slices.Compact(nodes); len(nodes) > named {
		return fmt.Sprintf("%s and %d more", strings.Join(nodes[:named], ", "), len(nodes)-named)
	}
	return strings.Join(nodes, ", ")
}
