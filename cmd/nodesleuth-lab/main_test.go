package main

import (
	"slices"
	"testing"
)

func TestTheShellFindsThePluginThatWasBuilt(t *testing.T) {
	env := []string{"HOME=/a", "PATH=/usr/bin"}
	if got := firstOnPath("/src/bin", env); !slices.Equal(got, []string{"HOME=/a", "PATH=/src/bin:/usr/bin"}) || env[1] != "PATH=/usr/bin" {
		t.Errorf("got %q, and left %q", got, env)
	}
}
