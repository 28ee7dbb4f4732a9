package rule

import "slices"

// NeedCluster marks a reason that only kubectl sleuth can find, by its ClusterRule. Its Rule is NotOnNode.
const NeedCluster Need = "cluster"

// NotOnNode is the Rule of a reason that no node's facts can show.
func NotOnNode(*View) []Finding { return nil }

// IsClusterOnly reports whether no agent finds the reason, so that it gives no Event.
func (e Entry) IsClusterOnly() bool { return slices.Contains(e.Needs, NeedCluster) }
