package kube

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"
)

// network joins a client to servers in memory, so that a test's clock can run the real timeouts.
type network struct {
	t       *testing.T
	servers map[string]*server
	// ca trusts every certificate from issue.
	ca []byte
}

// server answers as an apiserver would, and is its own listener.
type server struct {
	accepted chan net.Conn
	closed   chan struct{}

	mu    sync.Mutex
	state state
	// requests has "METHOD PATH BODY" for each.
	requests []string
}

type state struct {
	silent bool
	delay  time.Duration
	// status answers the version and all else, failing answers all else, and failingWrites only what is no GET.
	status, failing, failingWrites int
}

func (n *network) issue(name string) tls.Certificate {
	public, key, err := ed25519.GenerateKey(nil)
	must(n.t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, NotAfter: time.Now().AddDate(1, 0, 0)}
	if ip := net.ParseIP(name); ip != nil {
		template.IPAddresses = []net.IP{ip}
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	must(n.t, err)
	n.ca = append(n.ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})...)
	return tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: key}
}

func (n *network) serve(address string, certificate tls.Certificate) *server {
	s := &server{accepted: make(chan net.Conn), closed: make(chan struct{})}
	n.servers[address] = s
	web := &http.Server{Handler: s, TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}}, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = web.ServeTLS(s, "", "") }()
	n.t.Cleanup(func() { _ = web.Close() })
	return s
}

func (n *network) dial(ctx context.Context, _, address string) (net.Conn, error) {
	s := n.servers[address]
	if s == nil {
		return nil, syscall.ECONNREFUSED
	}
	if s.get().silent {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	client, near := net.Pipe()
	far, accepted := net.Pipe()
	s.carry(near, far)
	s.carry(far, near)
	select {
	case s.accepted <- accepted:
	case <-s.closed:
		_ = accepted.Close()
	}
	return client, nil
}

// carry buffers as a socket does, and loses what it is given while the server is silent.
func (s *server) carry(from, to net.Conn) {
	packets := make(chan []byte, 1024)
	go func() {
		defer close(packets)
		for buffer := make([]byte, 1<<15); ; {
			size, err := from.Read(buffer)
			if err != nil {
				return
			}
			if !s.get().silent {
				packets <- slices.Clone(buffer[:size])
			}
		}
	}()
	go func() {
		for packet := range packets {
			_, _ = to.Write(packet)
		}
		_ = to.Close()
	}()
}

func (s *server) Accept() (net.Conn, error) {
	select {
	case conn := <-s.accepted:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *server) Close() error   { close(s.closed); return nil }
func (s *server) Addr() net.Addr { return &net.TCPAddr{} }

func (s *server) set(to state) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = to
}

func (s *server) get() state {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state
}

func (s *server) seen() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	s.requests = append(s.requests, r.Method+" "+r.URL.Path+" "+string(body))
	s.mu.Unlock()
	now := s.get()
	select {
	case <-r.Context().Done():
	case <-time.After(now.delay):
	}
	switch {
	case r.Header.Get("Authorization") != "Bearer "+token:
		w.WriteHeader(http.StatusUnauthorized)
	case now.status != 0:
		w.WriteHeader(now.status)
	case now.failing != 0 && r.URL.Path != "/version":
		w.WriteHeader(now.failing)
	case now.failingWrites != 0 && r.Method != http.MethodGet:
		w.WriteHeader(now.failingWrites)
	case r.URL.Query().Has("watch"):
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
