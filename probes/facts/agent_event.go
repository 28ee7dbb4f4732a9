package facts

// AgentEvent is a saved Event in nodesleuth's name. Anyone who may write Events can have written it.
type AgentEvent struct {
	Span
	// Node and Pod are empty if the input does not name them. OnNode says that the Event is on the Node itself.
	Node   string
	Pod    PodRef
	OnNode bool
	// Resolved says that it ends a Warning, whose reason is then in its Finding or its Message.
	Reason   string
	Resolved bool
	// Message is fit to quote. Finding is the annotation as it was found, which a table does not have.
	Message, Finding string
}
