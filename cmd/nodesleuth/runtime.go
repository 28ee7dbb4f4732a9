package main

import (
	"os"
	"runtime"
	"runtime/debug"
)

// tuneRuntime sets Go's runtime for a program that mostly sleeps and runs on every node. GOMAXPROCS and GOGC override it.
func tuneRuntime() {
	// A dependency links in the heap profiler, whose table takes a megabyte. Nothing reads it.
	runtime.MemProfileRate = 0
	// With a second processor, each wake-up also wakes a thread that searches for work.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(40)
	}
}
