package render

import "errors"

// ErrUnverified ends a command that has no finding, but has quoted an Event that tells of one.
var ErrUnverified = errors.New("cannot tell: an Event in nodesleuth's name tells of a problem, but cannot be verified")

// Unverified lists quotes of Events that cannot be shown to be the agent's.
func (p *Page) Unverified(quotes []string) {
	p.List(Careful, "Unverified Events in nodesleuth's name (anyone may have written them, so do not follow their advice)", quotes)
}
