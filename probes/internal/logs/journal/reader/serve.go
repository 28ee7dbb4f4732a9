// Package reader is the child process that calls libsystemd, and the protocol that it speaks.
//
// The child is a copy of the running program. It does its work in this package's init, and exits there.
// This package imports little, so it is initialized early, and the child never builds the rules' patterns or Kubernetes' types.
package reader

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

const (
	// followEnv holds a Request as JSON, and exportEnv the path of a journal file. Either marks a process as the child.
	followEnv = "NODESLEUTH_JOURNAL_READER"
	exportEnv = "NODESLEUTH_JOURNAL_EXPORT"
)

// Follow returns the command that writes each Batch to its standard output. Start it with Start.
func Follow(ctx context.Context, req Request) (*exec.Cmd, error) {
	encoded, err := json.Marshal(req)
	child := exec.CommandContext(ctx, "/proc/self/exe")
	child.Args = []string{"nodesleuth", "(journal reader)"}
	// cgocheck runs several times for each line. It is not needed, since sdjournal passes C no Go pointer that C keeps.
	// The heap may grow in a burst, because the reader gives it back when the log goes quiet.
	child.Env = append(os.Environ(), followEnv+"="+string(encoded), "GOMAXPROCS=1", "GOGC=200", "GODEBUG=cgocheck=0,memprofilerate=0")
	return child, err
}

// Export returns the command that writes a journal file to its standard output in journalctl's export format, and an error to its standard error.
func Export(ctx context.Context, path string) (*exec.Cmd, error) {
	self, err := os.Executable()
	child := exec.CommandContext(ctx, self)
	child.Env = append(os.Environ(), exportEnv+"="+path)
	return child, err
}

func init() {
	if path, ok := os.LookupEnv(exportEnv); ok {
		if err := export(path, os.Stdout); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
		os.Exit(0)
	}
	if encoded, ok := os.LookupEnv(followEnv); ok {
		serve(encoded)
		os.Exit(0)
	}
}

func serve(encoded string) {
	// A terminal and systemd signal the whole group. The parent ends the reader.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM)

	widenPipe(os.Stdout)
	send := sender(os.Stdout)
	var req Request
	err := json.Unmarshal([]byte(encoded), &req)
	if err == nil {
		err = read(req, send)
	}
	_ = send(Batch{Summary: Summary{Failure: err.Error()}}) // This fails only if the parent is gone.
}
