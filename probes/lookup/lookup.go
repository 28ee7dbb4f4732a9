// Package lookup reads a pod's storage from the API as the agent does, for a command that is not on the node.
package lookup

import (
	"context"
	"time"

	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/api/claims"
)

// Volumes follows the claims of one pod on a node. With an error, it still returns what it had read by then.
func Volumes(ctx context.Context, client rest.Interface, node string, pod facts.Pod, now time.Time) ([]facts.BoundVolume, error) {
	return claims.LookUp(ctx, client, node, pod, now)
}
