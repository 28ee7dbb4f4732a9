package apipath

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/bpf"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	maxSockets = 128
	// retention outlasts TCP's longest pause between retransmits, 120 s.
	retention = 150 * time.Second
)

// sockets holds the connections that retransmit, in the order they were first seen.
type sockets struct {
	all     []facts.Socket
	evicted uint64
}

// add returns the socket as it is now recorded.
func (s *sockets) add(event bpf.Event, process facts.Process, now time.Time) facts.Socket {
	socket := facts.Socket{
		Process: process, Source: event.Source, Destination: event.Destination,
		First: now, Last: now, Retransmits: event.Retransmits,
	}
	i := slices.IndexFunc(s.all, func(known facts.Socket) bool {
		return known.Source == socket.Source && known.Destination == socket.Destination
	})
	if i >= 0 {
		// The count starts again once the peer has answered.
		if known := s.all[i]; known.Retransmits < socket.Retransmits || (known.Retransmits == socket.Retransmits && now.Sub(known.Last) < time.Second) {
			socket.First = known.First
		}
		s.all[i] = socket
		return socket
	}
	if len(s.all) == maxSockets {
		s.all = slices.Delete(s.all, 0, 1)
		s.evicted++
	}
	s.all = append(s.all, socket)
	return socket
}

func (s *sockets) recent(now time.Time) []facts.Socket {
	s.all = slices.DeleteFunc(s.all, func(socket facts.Socket) bool { return now.Sub(socket.Last) > retention })
	return slices.Clone(s.all)
}
