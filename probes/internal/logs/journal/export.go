package journal

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/internal/logs/journal/reader"
)

// Export calls read with the entries of one journal file, in journalctl's export format. They have only the
// time, the writer and the message.
func Export(ctx context.Context, path string, read func(io.Reader) error) error {
	ctx, kill := context.WithCancel(ctx)
	defer kill()
	child, err := reader.Export(ctx, path)
	if err != nil {
		return err
	}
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
