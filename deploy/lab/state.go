package lab

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
)

// AskLoopback reads JSON from a port on the host's loopback.
func AskLoopback[T any](ctx context.Context, h *Host, port int, path string) (answer T, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d%s", port, path), nil)
	if err != nil {
		return answer, err
	}
	response, err := (&http.Transport{DialContext: h.dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return answer, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(response.Body)
		return answer, fmt.Errorf("%s: %s", response.Status, body)
	}
	err = json.NewDecoder(response.Body).Decode(&answer)
	return answer, err
}
