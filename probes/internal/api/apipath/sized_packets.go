package apipath

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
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
	// smallWrite fits in smallestPacket, and maxHeaders is IPv6 and TCP with all its options.
	smallWrite, maxHeaders = 400, 100
	timestampsOption       = 12
	tcpInfoTimestamps      = 1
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
	raw      syscall.RawConn
	deadline time.Time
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
	c := &sizedConn{Conn: conn, deadline: time.Now().Add(packetWait + 4*min(time.Since(began), packetWait/2))}
	c.raw, err = conn.SyscallConn()
	// Without lingering, a lost packet is not resent for minutes after the close.
	if err = errors.Join(err, conn.SetLinger(0), conn.SetDeadline(c.deadline)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return c, nil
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
	var info *unix.TCPInfo
	readInfo := func(fd int) (err error) {
		info, err = unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		return err
	}
	if control(c.raw, readInfo) != nil {
		return untested
	}
	payload := size - headerLength(address)
	if info.Options&tcpInfoTimestamps != 0 {
		payload -= timestampsOption
	}
	// TCP sends no more than the peer or a router has asked for, so larger sizes fare as that one does.
	record := make([]byte, min(payload, int(info.Snd_mss)))
	copy(record, []byte{0x16, 3, 1, 0x40, 0}) // A handshake record of 16,384 bytes.
	if _, err := c.Write(record); err != nil {
		return untested
	}
	for retry.Sleep(ctx, ackPoll) {
		var unacknowledged int
		late := time.Now().After(c.deadline)
		err := control(c.raw, func(fd int) (err error) {
			unacknowledged, err = unix.IoctlGetInt(fd, unix.SIOCOUTQ)
			return errors.Join(err, readInfo(fd))
		})
		switch {
		case err != nil, info.State == unix.BPF_TCP_CLOSE:
			return untested
		case unacknowledged == 0:
			return passed
		case late:
			return lost
		}
	}
	return untested
}

// fetchPacket begins a TLS handshake, and sees whether the first packet of the server's certificate arrives.
// It cannot have a packet sent that is larger than the server's whole answer, which is some 2,000 bytes.
func fetchPacket(ctx context.Context, address netip.AddrPort, serverName string, size int) passage {
	c, err := connectSized(ctx, address, size-headerLength(address))
	if err != nil {
		return untested
	}
	defer func() { _ = c.Close() }()
	hello := &helloConn{sizedConn: c, wanted: size - maxHeaders}
	err = tls.Client(hello, &tls.Config{ServerName: serverName, RootCAs: x509.NewCertPool()}).HandshakeContext(ctx)
	_, hasCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case hello.wanted <= 0, hasCertificate:
		return passed
	case errors.Is(err, os.ErrDeadlineExceeded):
		return lost
	default:
		return untested
	}
}

// helloConn sends only small packets, and stops reading once it has had the bytes wanted.
type helloConn struct {
	*sizedConn
	wanted int
}

func (c *helloConn) Read(b []byte) (int, error) {
	if c.wanted <= 0 {
		return 0, net.ErrClosed
	}
	n, err := c.Conn.Read(b)
	c.wanted -= n
	return n, err
}

// Write relies on the send buffer, which a handshake cannot fill. MSG_EOR keeps the kernel from joining the pieces.
func (c *helloConn) Write(b []byte) (int, error) {
	for piece := range slices.Chunk(b, smallWrite) {
		if err := control(c.raw, func(fd int) error { return unix.Send(fd, piece, unix.MSG_EOR|unix.MSG_NOSIGNAL) }); err != nil {
			return 0, err
		}
	}
	return len(b), nil
}
