package facts

// Runtime is what the node shows of its pods' sandboxes and cgroups.
type Runtime struct {
	Health Health
}
