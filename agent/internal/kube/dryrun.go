package kube

import (
	"io"
	"net/http"

	"go.uber.org/zap"
)

// DryRun passes on GET requests only. It logs any other, and answers it with an empty success.
type DryRun struct {
	Next http.RoundTripper
	Log  *zap.Logger
}

// RoundTrip implements http.RoundTripper.
func (d DryRun) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method == http.MethodGet {
		return d.Next.RoundTrip(request)
	}
	var body []byte
	if request.Body != nil {
		defer func() { _ = request.Body.Close() }()
		body, _ = io.ReadAll(request.Body) // It is in memory.
	}
	d.Log.Info("would write", zap.String("method", request.Method), zap.String("path", request.URL.Path), zap.ByteString("body", body))
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: request}, nil
}
