// Package auth has the reasons why an apiserver refuses a healthy kubelet the objects that its pods need.
package auth

import "github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"

// Reasons are ordered from root causes to symptoms.
var Reasons = []rule.Entry{
	nodeAuthorizerLag,
}
