//go:build scenes

package agent

import (
	"encoding/json"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var latestScene atomic.Pointer[facts.Scene]

// recordScene serves the latest snapshot to the cluster tests, which keep it for deploy/golden. No release has it.
func recordScene(snapshot *facts.Snapshot, now time.Time) {
	if latestScene.Swap(&facts.Scene{Time: now, Snapshot: snapshot}) == nil {
		go func() {
			// Another agent on the node may have the port. The test then keeps that one's scene.
			_ = http.ListenAndServe("127.0.0.1:20269", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				_ = json.NewEncoder(w).Encode(latestScene.Load())
			}))
		}()
	}
}
