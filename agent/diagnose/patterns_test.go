package diagnose

import "testing"

// The agent would take a sandbox's error for a container's.
func TestLoosePatternsAreKeptFromLiveLogs(t *testing.T) {
	const text = "failed to create shim task: OCI runtime create failed: the coil is cold"
	if pattern, ok := SavedPatterns().Match(text); !ok || pattern.Name != "ContainerStartFailed" {
		t.Errorf("a saved log gets %+v", pattern)
	}
	if pattern, ok := Patterns().Match(text); ok {
		t.Errorf("a live log gets %+v", pattern)
	}
}
