package facts

// Access is the state of the kubelet's credentials and heartbeat.
type Access struct{}
