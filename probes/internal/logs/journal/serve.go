package journal

import (
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

// ServeIfReader reports whether this process is the child of a Tailer or of Export.
// If it is, ServeIfReader first does the child's work, and the program must then exit.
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
	send := sender(os.Stdout)
	var req request
	err := json.Unmarshal([]byte(encoded), &req)
	if err == nil {
		err = read(req, send)
	}
	_ = send(batch{summary: summary{Failure: err.Error()}}) // This fails only if the parent is gone.
	return true
}
