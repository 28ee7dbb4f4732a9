//go:build !linux || !cgo

package reader

import (
	"errors"
	"io"
	"os"
	"os/exec"
)

func read(Request, func(Batch) error) error {
	return errors.New("this build cannot read the journal: build it for Linux, with cgo and libsystemd-dev")
}

// Start starts the reader.
func Start(reader *exec.Cmd) error { return reader.Start() }

func widenPipe(*os.File) {}

func export(string, io.Writer) error {
	return errors.New("this build has no libsystemd, which a journal file needs")
}
