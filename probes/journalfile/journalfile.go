// Package journalfile reads a binary journal file that someone has saved.
package journalfile

import (
	"context"
	"io"

	"github.com/nodesleuth/nodesleuth/probes/internal/logs/journal"
)

// Export passes the entries of the file to read, in journalctl's export format.
func Export(ctx context.Context, path string, read func(io.Reader) error) error {
	return journal.Export(ctx, path, read)
}
