package apipath

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve starts a server whose certificate holds for two hours around a time.
func serve(t *testing.T, around time.Time, handler http.HandlerFunc) (netip.AddrPort, *Trust) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{NotBefore: around.Add(-time.Hour), NotAfter: around.Add(time.Hour), DNSNames: []string{"api.invalid", "kubernetes.default.svc"}}
	raw, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	leaf, err := x509.ParseCertificate(raw)
	must(t, err)
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{raw}, PrivateKey: key}}}
	server.StartTLS()
	t.Cleanup(server.Close)
	trust := &Trust{ServerName: "api.invalid", Roots: x509.NewCertPool()}
	trust.Roots.AddCert(leaf)
	return netip.MustParseAddrPort(server.Listener.Addr().String()), trust
}

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

// onlyVersion leaves all but the version to another handler.
func onlyVersion(rest http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/version" {
			rest(w, r)
		}
	}
}

func failing(check string) http.HandlerFunc {
	return onlyVersion(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "[+]ping ok\n[-]"+check+" failed: reason withheld\nreadyz check failed", http.StatusInternalServerError)
	})
}

func tryNow(t *testing.T, address netip.AddrPort, trust *Trust) facts.Dial {
	return try(t.Context(), time.Now().Add(time.Minute), address, trust)
}

func TestOutcomesOfARequest(t *testing.T) {
	for name, test := range map[string]struct {
		handler http.HandlerFunc
		change  func(*Trust)
		want    facts.DialOutcome
	}{
		"no anonymous access": {handler: status(http.StatusUnauthorized), want: facts.DialConnected},
		"throttled":           {handler: status(http.StatusTooManyRequests), want: facts.DialThrottled},
		"no backend":          {handler: status(http.StatusServiceUnavailable), want: facts.DialFailing},
		"ready":               {handler: status(http.StatusOK), want: facts.DialConnected},
		"no etcd":             {handler: failing("etcd"), want: facts.DialNoEtcd},
		"shutting down":       {handler: failing("shutdown"), want: facts.DialConnected},
		"only the version":    {handler: onlyVersion(status(http.StatusBadGateway)), want: facts.DialFailing},
		"stalled after it":    {handler: onlyVersion(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }), want: facts.DialStalled},
		"closed":              {handler: func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, want: facts.DialDropped},
		"stalled":             {handler: func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, want: facts.DialStalled},
		"another name":        {handler: status(http.StatusOK), change: func(t *Trust) { t.ServerName = "other.invalid" }, want: facts.DialUntrusted},
		"another CA":          {handler: status(http.StatusOK), change: func(t *Trust) { t.Roots = x509.NewCertPool() }, want: facts.DialUntrusted},
		"an unknown CA":       {handler: status(http.StatusTooManyRequests), change: func(t *Trust) { t.Roots = nil }, want: facts.DialConnected},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			address, trust := serve(t, time.Now(), test.handler)
			if test.change != nil {
				test.change(trust)
			}
			if got := tryNow(t, address, trust); got.Outcome != test.want || got.Certificate.OutOfDate || got.Route.Interface != "lo" {
				t.Errorf("got %+v, want the outcome %d", got, test.want)
			}
		})
	}
}

func TestAWrongClockIsMeasured(t *testing.T) {
	for _, ahead := range []time.Duration{72 * time.Hour, -72 * time.Hour} {
		serversTime := time.Now().Add(-ahead)
		address, trust := serve(t, serversTime, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Date", serversTime.UTC().Format(http.TimeFormat))
		})
		got := tryNow(t, address, trust)
		if c := got.Certificate; got.Outcome != facts.DialUntrusted || !c.OutOfDate || !c.ClockKnown || c.ClockAhead.Round(time.Hour) != ahead {
			t.Errorf("with the clock %s ahead, got %+v", ahead, got)
		}
		// A server that is not trusted at any time is not asked for the time.
		trust.Roots = x509.NewCertPool()
		if c := tryNow(t, address, trust).Certificate; c.OutOfDate || c.ClockKnown {
			t.Errorf("got %+v", c)
		}
	}
}

func TestOwners(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer func() { _ = listener.Close() }()
	raw, err := listener.SyscallConn()
	must(t, err)
	var stat unix.Stat_t
	must(t, raw.Control(func(fd uintptr) { must(t, unix.Fstat(int(fd), &stat)) }))
	owners := ownerCache{procDir: "/proc"}
	if got, want := owners.find(stat.Ino, start), (facts.Process{PID: os.Getpid(), Name: "apipath.test"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
