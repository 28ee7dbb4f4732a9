package threads

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestAProcessThatIsLockedHoldsUpNoPass(t *testing.T) {
	var g Guard
	unlock := make(chan string)
	defer close(unlock)
	if got := g.read("/proc/7/task/7", func() string { return <-unlock }); got != "" {
		t.Errorf("got %q", got)
	}
	g.read("/proc/7/task/8", func() string { t.Error("it was read again"); return "" })
}

func TestParseCall(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		want := Call{Known: true, number: random.IntN(500), args: [2]uint64{random.Uint64(), random.Uint64() >> random.IntN(65)}}
		text := fmt.Sprintf("%d %#x %#x 0x0 0x0 0x0 0x0 0x7ffc 0x7f12\n", want.number, want.args[0], want.args[1])
		if got := parseCall(text); got != want {
			t.Fatalf("%q gave %+v", text, got)
		}
		if cut := text[:random.IntN(strings.LastIndex(text, " "))]; parseCall(cut).Known {
			t.Fatalf("%q was taken for a call", cut)
		}
	}
	for _, text := range []string{"running\n", "-1 0x7ffc 0x7f12\n"} {
		if parseCall(text).Known {
			t.Errorf("%q was taken for a call", text)
		}
	}
}
