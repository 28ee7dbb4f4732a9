package main

import (
	"strings"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/cluster"
)

func TestWhatAHistoryIsAbout(t *testing.T) {
	now := time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		args, node, since string
		want              cluster.HistoryScope
		refusal           string
	}{
		{},
		{args: "node/n1", want: cluster.HistoryScope{Node: "n1"}},
		{args: "no n1", node: "n1", want: cluster.HistoryScope{Node: "n1"}},
		{args: "Pods/db-0", node: "n1", since: "90m", want: cluster.HistoryScope{Node: "n1", Pod: "db-0", Within: 90 * time.Minute}},
		{args: "pod shop/db-0", since: "7d", want: cluster.HistoryScope{Namespace: "shop", Pod: "db-0", Within: 168 * time.Hour}},
		{since: "2030-01-01T00:00:00Z", want: cluster.HistoryScope{Since: now.Add(-27 * time.Hour)}},
		{args: "db-0", refusal: "takes node/NAME or pod/NAME"},
		{args: "deploy/web", refusal: "takes node/NAME or pod/NAME"},
		{args: "pod/", refusal: "takes node/NAME or pod/NAME"},
		{args: "node/n1", node: "n2", refusal: "differ"},
		{args: "pod/a,type=Normal", refusal: "cannot be a pod's name"},
		{args: "pod//a", refusal: "cannot be a namespace's name"},
		{node: "Worker-1", refusal: "did you mean worker-1?"},
		{since: "12", refusal: "such as 30m"},
		{since: "-1h", refusal: "such as 30m"},
		{since: "0d", refusal: "such as 30m"},
		{since: "999999999d", refusal: "such as 30m"},
		{since: "2030-01-01T00:00:00", refusal: "with its zone"},
		{since: "2031-01-01T00:00:00Z", refusal: "in the future"},
	} {
		got, err := historyScope(strings.Fields(c.args), c.node, c.since, now)
		if c.refusal == "" && (err != nil || got != c.want) || c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%+v: got %+v, %v", c, got, err)
		}
	}
}
