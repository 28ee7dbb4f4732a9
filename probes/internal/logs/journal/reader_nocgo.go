//go:build !linux || !cgo

package journal

import (
	"errors"
	"io"
	"os"
	"os/exec"
)

func read(request, func(batch) error) error {
	return errors.New("this build cannot read the journal: build it for Linux, with cgo and libsystemd-dev")
}

func startReader(reader *exec.Cmd) error { return reader.Start() }

func widenPipe(*os.File) {}

func export(string, io.Writer) error {
	return errors.New("this build has no libsystemd, which a journal file needs")
}
