package volumehealth

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
)

// sendLimit bounds the wait for a helper that has stopped reading.
const sendLimit = 200 * time.Millisecond

// helper is one child process. None of its methods waits for a call.
type helper struct {
	process  *os.Process
	requests *os.File
	killed   bool
	exited   atomic.Bool

	mu      sync.Mutex
	replies []reply
}

// startHelper shares no stream with the child: a container runtime would wait for it to close.
// It signals news, without blocking, after each answer and at its exit.
func startHelper(executable string, news chan<- struct{}) (*helper, error) {
	stdin, requests, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = stdin.Close() }()
	cmd := exec.Command(executable)
	cmd.Args = []string{"nodesleuth", "(mount helper)"}
	cmd.Env = append(os.Environ(), helperEnv+"=1", "GOMAXPROCS=1", "GOGC=25")
	cmd.Dir, cmd.Stdin = "/", stdin
	output, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(err, requests.Close())
	}
	h := &helper{process: cmd.Process, requests: requests}
	tell := func() {
		select {
		case news <- struct{}{}:
		default: // One is already due.
		}
	}
	go func() {
		defer tell()
		h.receive(json.NewDecoder(output), tell)
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // The calls that it left unanswered are made again.
		h.exited.Store(true)
	}()
	return h, nil
}

func (h *helper) receive(replies *json.Decoder, answered func()) {
	for {
		var r reply
		if replies.Decode(&r) != nil {
			return
		}
		h.mu.Lock()
		h.replies = append(h.replies, r)
		h.mu.Unlock()
		if r.Thread == 0 {
			answered()
		}
	}
}

func (h *helper) send(req request) error {
	if err := h.requests.SetWriteDeadline(time.Now().Add(sendLimit)); err != nil {
		return err
	}
	return json.NewEncoder(h.requests).Encode(req)
}

// take returns the replies since the last take.
func (h *helper) take() []reply {
	h.mu.Lock()
	defer h.mu.Unlock()
	replies := h.replies
	h.replies = nil
	return replies
}

// kill ends every call that the kernel lets go of. The process stays for as long as any other does.
func (h *helper) kill() {
	h.killed = true
	_ = h.process.Kill() // It may have exited already.
	_ = h.requests.Close()
}

// hasThread tells, of a helper that was killed, whether a call has outlasted that.
func (h *helper) hasThread(id int) bool {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return true
	}
	thread, err := proc.Thread(h.process.Pid, id)
	if err != nil {
		return false
	}
	stat, err := thread.Stat()
	return err == nil && stat.State != "Z"
}
