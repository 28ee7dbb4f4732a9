package facts

import "time"

// KernelLog holds the kernel's recent messages about storage.
type KernelLog struct {
	Health Health
	// Lines are oldest first.
	Lines []KernelLine
}

// KernelLine is one message from the kernel itself.
type KernelLine struct {
	// Time is approximate for a line from before the agent started, as the log's clock drifts.
	Time time.Time
	// Text is fit to quote.
	Text string
}
