package journal

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
)

// exportEnv names a journal file, and marks a process as the one that exports it.
const exportEnv = "NODESLEUTH_JOURNAL_EXPORT"

// Export calls read with the entries of one journal file, in journalctl's export format. They have only the
// time, the writer and the message. A program that calls Export must call ServeIfReader at the start of main.
func Export(ctx context.Context, path string, read func(io.Reader) error) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	ctx, kill := context.WithCancel(ctx)
	defer kill()
	child := exec.CommandContext(ctx, self)
	child.Env = append(os.Environ(), exportEnv+"="+path)
	var stderr firstLine
	child.Stderr = &stderr
	entries, err := child.StdoutPipe()
	if err == nil {
		err = child.Start()
	}
	if err != nil {
		return fmt.Errorf("cannot start the journal reader: %w", err)
	}
	if err := read(entries); err != nil {
		kill()
		_ = child.Wait() // Its error says only that it was killed.
		return err
	}
	if err := child.Wait(); err != nil {
		stderr.text = strings.TrimSpace(fmt.Sprintf("%s (the journal reader died: %v)", stderr.text, err))
	}
	if stderr.text != "" {
		return errors.Join(ctx.Err(), fmt.Errorf("%s; save it as text where it was written: journalctl --file FILE --output export", stderr.text))
	}
	return nil
}
