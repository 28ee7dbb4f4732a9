package kube

import (
	"errors"
	"net"
	"syscall"
	"testing"
)

func TestClosingAConnectionAbortsIt(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = listener.Close() }()
	dial, closeAll := closableDialer(nil)
	_, err = dial(t.Context(), "tcp", listener.Addr().String())
	must(t, err)
	server, err := listener.Accept()
	must(t, err)
	defer func() { _ = server.Close() }()

	closeAll()
	if _, err := server.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %v: what the connection had yet to deliver could still arrive", err)
	}
}
