package kubelettail

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestMergeKeepsTheLatestLast(t *testing.T) {
	at := func(second int64, name string) facts.Series {
		return facts.Series{Signal: facts.Signal{Time: time.Unix(second, 0), Error: name}}
	}
	var got string
	for _, series := range merge([]facts.Series{at(2, "b"), at(4, "e")}, []facts.Series{at(1, "a"), at(3, "c"), at(4, "d"), at(5, "f")}) {
		got += series.Error
	}
	if got != "abcdef" {
		t.Errorf("got %s", got)
	}
}
