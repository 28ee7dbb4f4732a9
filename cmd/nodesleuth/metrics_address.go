package main

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
)

const defaultMetricsAddress = "127.0.0.1:20262"

// checkMetricsAddress refuses a host's name, whose lookup could fail just when the metrics are needed.
func checkMetricsAddress(address string, statePort int) error {
	if address == "" {
		return nil
	}
	host, portName, splitErr := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(portName, 10, 16)
	_, hostErr := netip.ParseAddr(host)
	switch {
	case splitErr != nil || portErr != nil || port == 0:
		return fmt.Errorf("--metrics-address %s: give HOST:PORT or :PORT, with a port from 1 to 65535, or an empty value for none", address)
	case hostErr != nil && host != "" && host != "localhost":
		return fmt.Errorf("--metrics-address %s: give one of this node's IP addresses, or no host for all of them", address)
	case int(port) == statePort:
		return fmt.Errorf("--metrics-address %s: --state-port has that port", address)
	}
	return nil
}
