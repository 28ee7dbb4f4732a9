package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestMetricsAddresses(t *testing.T) {
	const fine = "<nil>"
	for address, want := range map[string]string{
		"": fine, defaultMetricsAddress: fine, ":1": fine, "[::]:65535": fine, "[192.0.2.1]:80": fine, "localhost:80": fine,
		"20262": "HOST:PORT", "::1:80": "HOST:PORT", ":0": "1 to 65535", ":65536": "1 to 65535", ":http": "1 to 65535", "http://localhost:80": "HOST:PORT",
		"worker-1:80": "IP addresses", ":20261": "--state-port",
	} {
		if got := fmt.Sprint(checkMetricsAddress(address, 20261)); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", address, got, want)
		}
	}
}
