// Package monitoring holds the Prometheus rules and the Grafana dashboard. Its only Go code is their tests.
package monitoring
