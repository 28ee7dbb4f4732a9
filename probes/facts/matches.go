package facts

import "time"

// Matches is the latest run of the kubelet's messages that fit a user's pattern.
type Matches struct {
	First, Last time.Time
	Count       int
	// Text is the latest message, fit to be quoted.
	Text string
}
