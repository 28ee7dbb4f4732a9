package report

import "time"

// reassertEvery spaces out the patches that a kubelet in a crash loop sets off.
const reassertEvery = time.Minute

// registration remembers the last kubelet that may have registered the Node anew.
type registration struct{ replaced, reasserted time.Time }

// NoteKubelet takes the time at which the kubelet was last replaced, or zero, and brings the heartbeat forward for a new one.
//
// A Node that is deleted and registered again has none of the agent's conditions. A kubelet
// registers only as it starts, so this takes no watch on the Node, and no request at rest.
func (r *Reporter) NoteKubelet(replaced, now time.Time) {
	if replaced.After(r.registration.replaced) && now.Sub(r.registration.reasserted) >= reassertEvery {
		r.registration = registration{replaced: replaced, reasserted: now}
		r.conditions.heartbeat = now
	}
}
