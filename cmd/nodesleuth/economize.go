package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"time"
)

// tidyPeriod is about how often an idle agent would collect its garbage anyway.
const tidyPeriod = 20 * time.Second

// economize sets Go's runtime for a program that mostly sleeps, on every node. GOMAXPROCS and GOGC still have their say.
func economize(ctx context.Context) {
	// With a second processor, each wake-up also wakes a thread to look for work.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
		go tidy(ctx)
	}
}

// tidy gives free pages back to the system. By itself, Go keeps enough for the heap at its fullest, and a tenth more.
func tidy(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(tidyPeriod):
			debug.FreeOSMemory()
		}
	}
}
