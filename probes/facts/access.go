package facts

import "time"

// Anonymous is the user of a request without credentials.
const Anonymous = "system:anonymous"

// NodeUser is the user that a node's kubelet must be.
func NodeUser(node string) string { return "system:node:" + node }

// Access is the state of the kubelet's heartbeat and credentials. It is zero unless the kubelet has just logged a failed heartbeat,
// or its process is absent or idle.
type Access struct {
	Lease       Lease
	Certificate ClientCertificate
}

// Lease is the node's heartbeat, as the apiserver has it.
type Lease struct {
	// Renewals has the latest renewals that were seen, oldest first, by this node's clock. It is not empty while NodeLeaseProbe works.
	Renewals []time.Time
	// Duration is four times the interval at which the kubelet renews it.
	Duration time.Duration
}

// ClientCertificate is the kubelet's. It is zero if the kubelet has none, or if it cannot be read.
type ClientCertificate struct {
	// Path is that of the file that holds it. Path and User are fit to quote.
	Path, User          string
	NotBefore, NotAfter time.Time
}

// RenewBy is when a kubelet that rotates its certificate has done so at the latest. It picks a time between 70% and 90% of the lifetime.
func (c ClientCertificate) RenewBy() time.Time {
	return c.NotAfter.Add(-c.NotAfter.Sub(c.NotBefore) / 10)
}

// HeartbeatFailures returns the series of failed heartbeats whose cause would fail any request.
func (s *Snapshot) HeartbeatFailures(now time.Time) (failures []Series) {
	if !s.Health[KubeletLogProbe].Working {
		return nil
	}
	for _, series := range s.Log.Series {
		if series.Kind.IsHeartbeat() && series.Cause.FailsAnyRequest() && now.Sub(series.Time) <= series.Kind.MaxQuiet() {
			failures = append(failures, series)
		}
	}
	return failures
}
