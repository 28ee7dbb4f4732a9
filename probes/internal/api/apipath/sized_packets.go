package apipath

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/retry"
)

// The functions here have one packet of a given size sent over TCP, which needs no privilege and takes the kubelet's own path.

const (
	// packetWait allows for two resends on a LAN. Four round trips are added to it.
	packetWait = time.Second
	ackPoll    = 20 * time.Millisecond
	// smallWrite fits in smallestPacket, and ethernetPayload fills a packet of 1,500 bytes.
	smallWrite, ethernetPayload = 400, 1448
	// Go's first TLS records are short. In an answer of echoLength, one is longer than ethernetPayload.
	echoLength        = 4000
	timestampsOption  = 12
	tcpInfoTimestamps = 1
)

func headerLength(address netip.AddrPort) int {
	if address.Addr().Is4() {
		return 20 + 20
	}
	return 40 + 20
}

// sizedConn is a connection whose packets have chosen sizes.
type sizedConn struct {
	net.Conn
	raw syscall.RawConn
	// wait is how long a packet may take.
	wait time.Duration
	info *unix.TCPInfo
}

// connectSized asks the peer for segments of at most mss bytes, unless that is 0. The caller must close the connection.
func connectSized(ctx context.Context, address netip.AddrPort, mss int) (*sizedConn, error) {
	dialer := net.Dialer{Timeout: sampleWait, Control: func(_, _ string, raw syscall.RawConn) error {
		return control(raw, func(fd int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_MAXSEG, mss) })
	}}
	dialer.SetMultipathTCP(false)
	began := time.Now()
	conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, address)
	if err != nil {
		return nil, err
	}
	c := &sizedConn{Conn: conn, wait: packetWait + 4*min(time.Since(began), packetWait/2)}
	if c.raw, err = conn.SyscallConn(); err == nil {
		err = control(c.raw, c.readInfo)
	}
	// Without lingering, a lost packet is not resent for minutes after the close.
	if err = errors.Join(err, conn.SetLinger(0), conn.SetDeadline(time.Now().Add(c.wait))); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return c, nil
}

func (c *sizedConn) readInfo(fd int) (err error) {
	c.info, err = unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	return err
}

// payload is how many bytes make an IP packet of that size.
func (c *sizedConn) payload(address netip.AddrPort, size int) int {
	if c.info.Options&tcpInfoTimestamps != 0 {
		size -= timestampsOption
	}
	return size - headerLength(address)
}

func control(raw syscall.RawConn, do func(fd int) error) (err error) {
	closed := raw.Control(func(fd uintptr) { err = do(int(fd)) })
	return errors.Join(closed, err)
}

// sendPacket sends the start of a TLS record, for whose end the server waits, and sees whether it is acknowledged.
func sendPacket(ctx context.Context, address netip.AddrPort, size int) passage {
	c, err := connectSized(ctx, address, 0)
	if err != nil {
		return untested
	}
	defer func() { _ = c.Close() }()
	// TCP sends no more than the peer or a router has asked for, so larger sizes fare as that one does.
	record := make([]byte, min(c.payload(address, size), int(c.info.Snd_mss)))
	copy(record, []byte{0x16, 3, 1, 0x40, 0}) // A handshake record of 16,384 bytes.
	if _, err := c.Write(record); err != nil {
		return untested
	}
	for deadline := time.Now().Add(c.wait); retry.Sleep(ctx, ackPoll); {
		var unacknowledged int
		late := time.Now().After(deadline)
		err := control(c.raw, func(fd int) (err error) {
			unacknowledged, err = unix.IoctlGetInt(fd, unix.SIOCOUTQ)
			return errors.Join(err, c.readInfo(fd))
		})
		switch {
		case err != nil, c.info.State == unix.BPF_TCP_CLOSE:
			return untested
		case unacknowledged == 0:
			return passed
		case late:
			return lost
		}
	}
	return untested
}

// fetchPacket begins a TLS handshake, and sees whether the first packet of the server's answer arrives.
// It cannot have a packet sent that is larger than that answer, or than Ethernet's if that is more.
func fetchPacket(ctx context.Context, address netip.AddrPort, serverName string, size int) passage {
	c, err := connectSized(ctx, address, size-headerLength(address))
	if err != nil {
		return untested
	}
	defer func() { _ = c.Close() }()
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	hello := &helloConn{sizedConn: c, wanted: c.payload(address, size)}
	// It does not matter who answers: nothing secret is sent, and only the answer's size is used.
	secure := tls.Client(hello, &tls.Config{ServerName: serverName, InsecureSkipVerify: true})
	switch err := secure.Handshake(); {
	case hello.received >= hello.wanted, err == nil && hello.received >= ethernetPayload:
		return passed
	case err != nil:
		return passageOf(err)
	}

	// The handshake was too short, as it is with an ECDSA certificate before Kubernetes 1.33. The apiserver's refusal of a
	// request repeats its path, so a long one gets a long answer. A short one comes first, to rule out a slow server.
	hello.wanted = math.MaxInt
	answers := bufio.NewReader(io.LimitReader(secure, maxAnswers))
	ask := func(padding int) error {
		_, err := fmt.Fprintf(secure, "GET /nodesleuth-path-mtu/%s HTTP/1.1\r\nHost: %s\r\nUser-Agent: nodesleuth\r\n\r\n", strings.Repeat("0", padding), serverName)
		if err = cmp.Or(err, c.SetDeadline(time.Now().Add(c.wait))); err != nil {
			return err
		}
		response, err := http.ReadResponse(answers, nil)
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, response.Body)
		return cmp.Or(err, response.Body.Close())
	}
	if ask(0) != nil {
		return untested
	}
	return passageOf(ask(echoLength))
}

func passageOf(readErr error) passage {
	switch {
	case readErr == nil:
		return passed
	case errors.Is(readErr, os.ErrDeadlineExceeded):
		return lost
	default:
		return untested
	}
}

// helloConn sends only small packets, and stops reading once it has had the bytes wanted.
type helloConn struct {
	*sizedConn
	received, wanted int
}

func (c *helloConn) Read(b []byte) (int, error) {
	if c.received >= c.wanted {
		return 0, net.ErrClosed
	}
	n, err := c.Conn.Read(b)
	c.received += n
	return n, err
}

// Write relies on the send buffer, which a few kilobytes cannot fill. MSG_EOR keeps the kernel from joining the pieces.
func (c *helloConn) Write(b []byte) (int, error) {
	for piece := range slices.Chunk(b, smallWrite) {
		if err := control(c.raw, func(fd int) error { return unix.Send(fd, piece, unix.MSG_EOR|unix.MSG_NOSIGNAL) }); err != nil {
			return 0, err
		}
	}
	return len(b), nil
}
