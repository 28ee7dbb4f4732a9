//go:build !linux

package journal

func streamOf(string, int) stream { return stream{} }
