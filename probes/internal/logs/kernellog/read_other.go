//go:build !linux

package kernellog

import "errors"

func readRing([]byte) (int, error) { return 0, errors.New("only Linux has a kernel log to read") }

func watchRing(string) (isQuiet func() bool) { return func() bool { return false } }
