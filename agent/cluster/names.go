package cluster

import (
	"context"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Names lists the objects of a core resource or of a workload's, such as "pods", whose names have the prefix.
// It is for a shell's completion, so a failure only makes the list shorter.
func (c *Client) Names(ctx context.Context, resourceName, namespace, prefix string) []string {
	q := query{resource: resource{name: resourceName, apis: core}, namespace: namespace, atOnce: true}
	if kind, ok := workloadKinds[facts.Resource(resourceName)]; ok {
		q.resource = kind.resource
	}
	found, _ := tryList(&reader{Client: c, ctx: ctx}, q, func(o *metav1.PartialObjectMetadata) bool { return strings.HasPrefix(o.Name, prefix) })
	names := make([]string, len(found.Items))
	for i, object := range found.Items {
		names[i] = object.Name
	}
	return names
}
