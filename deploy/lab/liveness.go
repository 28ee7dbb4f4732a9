package lab

import (
	"context"
	"errors"
	"net/http"
)

// ProbeLiveness asks for /healthz at an address of the host's own, as a kubelet does. A bad status is the error's text.
func (h *Host) ProbeLiveness(ctx context.Context, address string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/healthz", nil)
	if err != nil {
		return err
	}
	response, err := (&http.Transport{DialContext: h.dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}
