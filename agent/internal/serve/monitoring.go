package serve

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
)

const (
	// Scrapes are rate limited, to bound their CPU cost. One that would wait longer than scrapeWait is refused.
	scrapeGap   = 100 * time.Millisecond
	scrapeBurst = 4
	scrapeWait  = 5 * time.Second
)

// Monitoring serves /metrics and /healthz on HOST:PORT until ctx ends. alive must not block.
func Monitoring(ctx context.Context, address string, metrics http.Handler, alive func() error, log *zap.Logger) {
	endpoint{
		address: address, handler: monitoringHandler(metrics, alive), answerTimeout: scrapeWait,
		failure: "cannot serve /metrics and /healthz; free the port or set --metrics-address",
	}.run(ctx, log)
}

func monitoringHandler(metrics http.Handler, alive func() error) http.Handler {
	limiter := rate.NewLimiter(rate.Every(scrapeGap), scrapeBurst)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), scrapeWait)
		defer cancel()
		if limiter.Wait(ctx) != nil {
			http.Error(w, "too many scrapes at once", http.StatusTooManyRequests)
			return
		}
		metrics.ServeHTTP(w, r)
	})
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if err := alive(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok") // It fails only if the caller has gone.
	})
	return mux
}
