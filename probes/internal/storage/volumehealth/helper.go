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

	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/volumehealth/mounthelper"
)

// sendLimit bounds the wait for a helper that has stopped reading. It also passes while a busy node does not run the agent.
const sendLimit = 2 * time.Second

// helper is one child process. None of its methods waits for a call.
type helper struct {
	process  *os.Process
	requests *os.File
	killed   bool
	exited   atomic.Bool

	mu      sync.Mutex
	replies []mounthelper.Reply
}

// startHelper shares no stream with the child: a container runtime would wait for it to close.
// It signals news, without blocking, after each answer and at its exit.
func startHelper(executable string, wake chan<- struct{}) (*helper, error) {
	stdin, requests, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = stdin.Close() }()
	cmd := exec.Command(executable)
	cmd.Args = []string{"nodesleuth", "(mount helper)"}
	cmd.Env = append(os.Environ(), mounthelper.Env+"=1", "GOMAXPROCS=1", "GOGC=25")
	cmd.Dir, cmd.Stdin = "/", stdin
	output, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(err, requests.Close())
	}
	h := &helper{process: cmd.Process, requests: requests}
	signal := func() { probe.Signal(wake) }
	go func() {
		defer signal()
		h.receive(json.NewDecoder(output), signal)
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // The calls that it left unanswered are made again.
		h.exited.Store(true)
	}()
	return h, nil
}

func (h *helper) receive(replies *json.Decoder, answered func()) {
	for {
		var r mounthelper.Reply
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

func (h *helper) send(req mounthelper.Request) error {
	if err := h.requests.SetWriteDeadline(time.Now().Add(sendLimit)); err != nil {
		return err
	}
	return json.NewEncoder(h.requests).Encode(req)
}

// take returns the replies since the last take.
func (h *helper) take() []mounthelper.Reply {
	h.mu.Lock()
	defer h.mu.Unlock()
	replies := h.replies
	h.replies = nil
	return replies
}

// kill ends every call that can be interrupted. The process remains until the other calls have ended too.
func (h *helper) kill() {
	h.killed = true
	_ = h.process.Kill() // It may have exited already.
	_ = h.requests.Close()
}

// hasThread reports whether a thread of a killed helper is still in its call.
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
