package analyze

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/savedlog"
)

// interruptible lets Ctrl-C end a read of a pipe or a terminal that has gone quiet.
func interruptible(ctx context.Context, from io.Reader) io.Reader {
	r, w := io.Pipe()
	stop := context.AfterFunc(ctx, func() { w.CloseWithError(errInterrupted) })
	go func() {
		defer stop()
		_, err := io.CopyBuffer(w, struct{ io.Reader }{from}, make([]byte, savedlog.MaxLine))
		w.CloseWithError(err)
	}()
	return r
}

var errInterrupted = errors.New("interrupted")

// progress shows how much has been read, once that has taken a while.
type progress struct {
	ctx  context.Context
	from io.Reader
	// terminal is nil if no one is watching, and size 0 if it is not known.
	terminal   io.Writer
	size, done int64
	shown      time.Time
	visible    bool
}

func (p *progress) Read(buffer []byte) (int, error) {
	if p.ctx.Err() != nil {
		return 0, errInterrupted
	}
	n, err := p.from.Read(buffer)
	if p.done += int64(n); p.terminal != nil && p.done >= 1e6 && time.Since(p.shown) >= 250*time.Millisecond {
		text := fmt.Sprintf("Read %d MB", p.done/1e6)
		if p.size > 0 {
			text += fmt.Sprintf(" of %d (%d%%)", p.size/1e6, 100*p.done/p.size)
		}
		_, _ = io.WriteString(p.terminal, "\r"+text) // The analysis does not depend on it.
		p.shown, p.visible = time.Now(), true
	}
	return n, err
}

func (p *progress) erase() {
	if p.visible {
		_, _ = io.WriteString(p.terminal, "\r\x1b[K")
	}
}
