package diagnose

import "slices"

// CutsOffKubelet reports whether the reason is one for which the kubelet's requests fail, whatever they ask for.
func (e Entry) CutsOffKubelet() bool { return slices.Contains(cutOffReasons, e.Reason) }
