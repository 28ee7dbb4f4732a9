package apipath

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/bpf"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	maxSockets = 128
	// socketRetention outlasts TCP's longest pause between retransmits, 120 s.
	socketRetention = 150 * time.Second
)

// sockets holds the connections in trouble, in the order they were first seen.
type sockets []facts.Socket

func (s *sockets) add(event bpf.Event, process facts.Process, now time.Time) {
	socket := facts.Socket{
		Process: process, Source: event.Source, Destination: event.Destination,
		First: now.Add(-event.Elapsed), Last: now, Retransmits: event.Retransmits,
	}
	i := slices.IndexFunc(*s, func(known facts.Socket) bool {
		return known.Source == socket.Source && known.Destination == socket.Destination
	})
	switch event.Kind {
	case bpf.ConnectLate:
		if i >= 0 {
			*s = slices.Delete(*s, i, i+1)
		}
		return
	case bpf.ConnectHanging:
		socket.Trouble = facts.ConnectHanging
	case bpf.ConnectFailed:
		socket.Trouble = facts.ConnectFailed
	case bpf.Retransmit:
		socket.Trouble, socket.First = facts.Retransmitting, now
		// The count starts again once the peer has answered.
		if i >= 0 && (*s)[i].Trouble == facts.Retransmitting && (*s)[i].Retransmits < event.Retransmits {
			socket.First = (*s)[i].First
		}
	}
	if i >= 0 {
		(*s)[i] = socket
		return
	}
	if len(*s) == maxSockets {
		*s = slices.Delete(*s, 0, 1)
	}
	*s = append(*s, socket)
}

func (s *sockets) recent(now time.Time) []facts.Socket {
	*s = slices.DeleteFunc(*s, func(socket facts.Socket) bool { return now.Sub(socket.Last) > socketRetention })
	return slices.Clone(*s)
}
