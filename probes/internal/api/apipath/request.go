package apipath

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/route"
)

const (
	answerTimeout = 5 * time.Second
	maxAnswers    = 64 << 10
)

// Trust is how the kubelet verifies the apiserver.
type Trust struct {
	ServerName string
	// Roots is nil if the kubelet's CA is not known. A request then goes no further than the server's certificate.
	Roots *x509.CertPool
}

// try connects before the deadline. With trust, it then asks for /version and /readyz, and sends no credentials.
func try(ctx context.Context, deadline time.Time, address netip.AddrPort, trust *Trust) facts.Dial {
	result := facts.Dial{Address: address, Route: route.To(address.Addr())}
	result.At = time.Now()
	dialling, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	conn, outcome := dial(dialling, address)
	if result.Outcome, result.Took = outcome, time.Since(result.At); conn == nil {
		return result
	}
	if trust == nil {
		_ = conn.Close()
		return result
	}
	response, err := trust.ask(ctx, conn, time.Now())
	rejected, isRejected := errors.AsType[*tls.CertificateVerificationError](err)
	alert, isAlert := errors.AsType[*net.OpError](err)
	switch {
	case isRejected && trust.Roots != nil:
		result.Outcome, result.Certificate = facts.DialUntrusted, trust.examine(ctx, address, rejected.UnverifiedCertificates[0])
	case isRejected, isAlert && alert.Op == "remote error":
		// It has answered. An alert is most likely a demand for a client certificate.
	case errors.Is(err, os.ErrDeadlineExceeded):
		result.Outcome = facts.DialStalled
	case err != nil:
		result.Outcome = facts.DialDropped
	case response.noEtcd:
		result.Outcome = facts.DialNoEtcd
	case response.status == http.StatusTooManyRequests:
		result.Outcome = facts.DialThrottled
	case response.status >= http.StatusInternalServerError:
		result.Outcome = facts.DialFailing
	}
	return result
}

type answer struct {
	status int
	// date is zero if the server gave none.
	date time.Time
	// notReady says that one of the apiserver's checks fails, and noEtcd that a check of etcd does.
	notReady, noEtcd bool
	// last says that the server closes the connection.
	last bool
}

// ask verifies the server as at a given time, and closes conn.
func (t *Trust) ask(ctx context.Context, conn net.Conn, at time.Time) (answer, error) {
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	config := &tls.Config{ServerName: t.ServerName, RootCAs: t.Roots, Time: func() time.Time { return at }}
	if config.RootCAs == nil {
		config.RootCAs = x509.NewCertPool()
	}
	secure := tls.Client(conn, config)
	_, port, _ := net.SplitHostPort(conn.RemoteAddr().String())
	host, answers := net.JoinHostPort(t.ServerName, port), bufio.NewReader(io.LimitReader(secure, maxAnswers))
	version, err := get(secure, answers, host, "/version")
	if err != nil || version.status != http.StatusOK || version.last {
		return version, err
	}
	// Both requests are needed: only /version is subject to throttling, and only /readyz depends on etcd.
	ready, err := get(secure, answers, host, "/readyz")
	if ready.notReady && !ready.noEtcd { // It still serves requests, as it does while it shuts down.
		return version, nil
	}
	ready.date = version.date
	return ready, err
}

func get(conn net.Conn, answers *bufio.Reader, host, path string) (answer, error) {
	if err := conn.SetDeadline(time.Now().Add(answerTimeout)); err != nil {
		return answer{}, err
	}
	if _, err := fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: nodesleuth\r\n\r\n", path, host); err != nil {
		return answer{}, err
	}
	response, err := http.ReadResponse(answers, nil)
	if err != nil {
		return answer{}, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	date, _ := http.ParseTime(response.Header.Get("Date"))
	return answer{
		status: response.StatusCode, date: date, last: response.Close || err != nil,
		notReady: bytes.Contains(body, []byte("[-]")), noEtcd: bytes.Contains(body, []byte("[-]etcd")),
	}, nil
}

// examine tells a wrong clock from a bad certificate. It verifies the server as at
// a time when the certificate holds, and reads the server's own time.
func (t *Trust) examine(ctx context.Context, address netip.AddrPort, leaf *x509.Certificate) facts.ServerCertificate {
	found := facts.ServerCertificate{NotBefore: leaf.NotBefore, NotAfter: leaf.NotAfter}
	var valid time.Time
	switch now := time.Now(); {
	case now.Before(leaf.NotBefore):
		valid = leaf.NotBefore
	case now.After(leaf.NotAfter):
		valid = leaf.NotAfter
	default:
		return found
	}
	dialling, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, _ := dial(dialling, address)
	if conn == nil {
		return found
	}
	response, err := t.ask(ctx, conn, valid)
	if found.OutOfDate = err == nil; !response.date.IsZero() {
		found.ClockAhead, found.ClockKnown = time.Since(response.date), true
	}
	return found
}
