package metrics

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

func newRequestCounter() *prometheus.CounterVec {
	counter := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "nodesleuth_api_requests_total", Help: "The agent's own requests to the apiserver.",
	}, []string{"verb", "code"})
	// Without a zero before it, rate() misses the first.
	for _, verb := range []string{"get", "list", "watch", "create", "patch"} {
		counter.WithLabelValues(verb, "429")
		counter.WithLabelValues(verb, "none")
	}
	return counter
}

// CountRequests is for rest.Config.Wrap. It sees each try on each route.
func (m *Metrics) CountRequests(next http.RoundTripper) http.RoundTripper {
	return countingTransport{next, m.requests}
}

type countingTransport struct {
	next     http.RoundTripper
	requests *prometheus.CounterVec
}

func (t countingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	code := "other"
	if err != nil {
		code = "none"
	} else if http.StatusText(response.StatusCode) != "" {
		code = strconv.Itoa(response.StatusCode)
	}
	t.requests.WithLabelValues(verbOf(request), code).Inc()
	return response, err
}

// WrappedRoundTripper lets client-go reach the transport below.
func (t countingTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

// verbOf gives the verb that RBAC and the audit log use.
func verbOf(request *http.Request) string {
	switch {
	case request.Method == http.MethodPost:
		return "create"
	case request.Method != http.MethodGet:
		return strings.ToLower(request.Method)
	case request.URL.Query().Get("watch") == "true":
		return "watch"
	}
	// After the version come pairs of a resource and a name. A list has no last name. The agent lists only in the core group.
	if _, resource, ok := strings.Cut(request.URL.Path, "/api/v1/"); ok && strings.Count(resource, "/")%2 == 0 {
		return "list"
	}
	return "get"
}
