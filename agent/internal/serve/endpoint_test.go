package serve

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodesleuth/nodesleuth/agent/api"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func takePort(t *testing.T) net.Listener {
	t.Helper()
	open, err := new(net.ListenConfig).Listen(t.Context(), "tcp4", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = open.Close() })
	return open
}

func status(ctx context.Context, url string) (int, error) {
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(httptest.NewRequestWithContext(ctx, http.MethodGet, url, nil))
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

func isAlive() error { return nil }

func TestATakenPortIsTakenOver(t *testing.T) {
	for path, run := range map[string]func(context.Context, *net.TCPAddr, *zap.Logger){
		api.NodePath: func(ctx context.Context, at *net.TCPAddr, log *zap.Logger) { Run(ctx, at.Port, source{}, log) },
		"/healthz": func(ctx context.Context, at *net.TCPAddr, log *zap.Logger) {
			Monitoring(ctx, at.String(), http.NotFoundHandler(), isAlive, log)
		},
	} {
		t.Run(path, func(t *testing.T) {
			open := takePort(t)
			core, logs := observer.New(zap.DebugLevel)
			var running sync.WaitGroup
			t.Cleanup(running.Wait)
			running.Go(func() { run(t.Context(), open.Addr().(*net.TCPAddr), zap.New(core)) })
			awaitLog := func(text string) {
				t.Helper()
				must(t, wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
					return logs.FilterMessageSnippet(text).Len() > 0, nil
				}))
			}
			awaitLog("cannot listen")
			must(t, open.Close())
			awaitLog("serving")
			if got, err := status(t.Context(), "http://"+open.Addr().String()+path); got != http.StatusOK {
				t.Errorf("got %d, %v", got, err)
			}
		})
	}
}

func TestATakenPortIsAnErrorOnlyOnceAHandoverIsOverdue(t *testing.T) {
	address := takePort(t).Addr().String()
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.InfoLevel)
		go Monitoring(t.Context(), address, http.NotFoundHandler(), isAlive, zap.New(core))
		if time.Sleep(handover - time.Second); logs.Len() > 0 {
			t.Fatalf("during a handover it logged %v", logs.All())
		}
		if time.Sleep(time.Minute); logs.Len() != 1 || logs.FilterMessageSnippet("--metrics-address").Len() != 1 {
			t.Errorf("afterwards it logged %v", logs.All())
		}
	})
}

func TestHeldConnectionsKeepNoOneOut(t *testing.T) {
	listener := takePort(t)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		_ = endpoint{handler: monitoringHandler(http.NotFoundHandler(), isAlive)}.serve(t.Context(), listener)
	})
	var held []net.Conn
	for range 3 * maxConnections {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		held = append(held, conn)
	}
	if got, err := status(t.Context(), "http://"+listener.Addr().String()+"/healthz"); got != http.StatusOK {
		t.Fatalf("got %d, %v", got, err)
	}
	// These were closed before that answer, and not by a timeout: the newest is still served.
	for _, conn := range held[:2*maxConnections] {
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Fatalf("an old connection gave %v", err)
		}
	}
	newest := held[len(held)-1]
	_, err := io.WriteString(newest, "GET /healthz HTTP/1.0\r\n\r\n")
	must(t, err)
	if answer, err := io.ReadAll(newest); len(answer) == 0 {
		t.Errorf("the newest connection had no answer: %v", err)
	}
}

// peer is a connection to the node's address.
type peer struct {
	net.Conn
	from   string
	closed bool
}

func (p *peer) LocalAddr() net.Addr  { return &net.TCPAddr{IP: net.ParseIP("192.0.2.1")} }
func (p *peer) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(p.from)} }
func (p *peer) Close() error         { p.closed = true; return nil }

func TestTheNetworkCannotUnseatTheKubelet(t *testing.T) {
	var s connectionLimit
	byLoopback, byAddress, stranger := &peer{from: "127.0.0.1"}, &peer{from: "192.0.2.1"}, &peer{from: "192.0.2.2"}
	for _, conn := range []*peer{byLoopback, byAddress, stranger} {
		s.track(conn, http.StateNew)
	}
	for range 10 * maxConnections {
		passing := &peer{from: "192.0.2.3"}
		s.track(passing, http.StateNew)
		s.track(passing, http.StateClosed)
	}
	if stranger.closed {
		t.Error("connections that had ended still count")
	}
	for range 10 * maxConnections {
		s.track(&peer{from: "192.0.2.3"}, http.StateNew)
	}
	if byLoopback.closed || byAddress.closed || !stranger.closed || len(s.remote) != maxConnections {
		t.Errorf("got %+v, %+v, %+v, and %d from the network", byLoopback, byAddress, stranger, len(s.remote))
	}
}

func TestScrapesAreLimitedAndLivenessIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gathered, refused atomic.Int32
		var wedged error
		handler := monitoringHandler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { gathered.Add(1) }), func() error { return wedged })
		ask := func(method, path string) int {
			response := httptest.NewRecorder()
			handler.ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), method, path, nil))
			return response.Code
		}
		for range 1000 {
			go func() {
				if ask(http.MethodGet, "/metrics") == http.StatusTooManyRequests {
					refused.Add(1)
				}
			}()
		}
		synctest.Wait()
		began := time.Now()
		if got := ask(http.MethodGet, "/healthz"); got != http.StatusOK || time.Since(began) > 0 {
			t.Errorf("beside the scrapes, /healthz gave %d after %v", got, time.Since(began))
		}
		if time.Sleep(time.Second); gathered.Load() < 10 || gathered.Load() > 14 || refused.Load() < 900 {
			t.Errorf("in a second, %d scrapes were answered and %d refused", gathered.Load(), refused.Load())
		}
		time.Sleep(scrapeWait)

		wedged = errors.New("wedged")
		for _, c := range []struct {
			method, path string
			want         int
		}{{"GET", "/healthz", 503}, {"GET", "/metrics", 200}, {"POST", "/metrics", 405}, {"GET", api.NodePath, 404}, {"GET", "/debug/vars", 404}} {
			if got := ask(c.method, c.path); got != c.want {
				t.Errorf("%+v: got %d", c, got)
			}
		}
	})
}
