//go:build long

// Package probetest gives the cluster tests access to the probes' internals.
package probetest

import (
	"github.com/nodesleuth/nodesleuth/probes/internal/logs/kubeletlog"
)

// These are the functions with which the agent reads the kubelet's log.
var (
	ParseKubeletMessage = kubeletlog.Parse
	NewKubeletJoiner    = kubeletlog.NewJoiner
)
