package journal

import (
	"encoding/gob"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

// ServeIfReader does the work of a Tailer's or Export's child process if this is one, until
// the parent goes away. If it reports true, the program must exit.
func ServeIfReader() bool {
	if path, exports := os.LookupEnv(exportEnv); exports {
		if err := export(path, os.Stdout); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
		return true
	}
	encoded, isReader := os.LookupEnv(readerEnv)
	if !isReader {
		return false
	}
	// A terminal and systemd signal the whole group. The parent ends the reader.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM)

	widenPipe(os.Stdout)
	out := gob.NewEncoder(os.Stdout)
	var req request
	err := json.Unmarshal([]byte(encoded), &req)
	if err == nil {
		err = read(req, func(b batch) error { return out.Encode(b) })
	}
	_ = out.Encode(batch{Failure: err.Error()}) // If this fails, there is no one left to tell.
	return true
}
