package main

import (
	"os"
	"runtime"
	"runtime/debug"
)

// economize sets Go's runtime for a program that mostly sleeps, on every node. GOMAXPROCS and GOGC still have their say.
func economize() {
	// With a second processor, each wake-up also wakes a thread to look for work.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
}
