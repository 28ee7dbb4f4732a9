package facts

import (
	"net/netip"
	"time"
)

// APIServers is the Service "kubernetes", as last seen. The addresses are kept while their probe fails.
type APIServers struct {
	// Service is its cluster IP. It is zero while unknown.
	Service netip.AddrPort
	// Endpoints is sorted.
	Endpoints []netip.AddrPort
}

// Reviews is what each apiserver says about an object that the kubelet is not allowed to read.
type Reviews struct {
	// Pending says that the first reviews have been sent, and not yet answered.
	Pending bool
	// Answers has an element for each endpoint, in the endpoints' order. It is empty once the refusals have ended.
	Answers []Review
}

// Review is one apiserver's latest answer.
type Review struct {
	Endpoint netip.AddrPort
	Verdict  Verdict
	// Object is what the review asked about, and Asked is when it was sent.
	Object Object
	Asked  time.Time
}

// Verdict is what an answer shows of an apiserver's Node authorizer.
type Verdict int

// The verdicts.
const (
	// NoVerdict is an apiserver that was not asked or not reached, or where another authorizer decided.
	NoVerdict Verdict = iota
	// Linked is a Node authorizer that links the object to this node, and Unlinked one that does not.
	Linked
	Unlinked
)
