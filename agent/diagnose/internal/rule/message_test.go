package rule

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var began = time.Date(2030, 1, 2, 19, 7, 25, 0, time.UTC)

func podsNamed(name string, n int) (pods []AffectedPod) {
	for i := range n {
		pods = append(pods, AffectedPod{PodRef: facts.PodRef{Namespace: "shop", Name: fmt.Sprint(name, i)}})
	}
	return pods
}

func TestAMessageGivesUpItsLeastUsefulPartsFirst(t *testing.T) {
	filler := func(n int) string { return strings.Repeat("x", n-1) + "." }
	for _, test := range []struct {
		cause int
		want  string
	}{
		{10, " That holds up pods shop/db-0, shop/db-1 and 1 more, since 19:07:25Z. Storage is not at fault. Next: check the load of that apiserver, and of etcd. Then wait."},
		{150, " That holds up pods shop/db-0, shop/db-1 and 1 more, since 19:07:25Z. Storage is not at fault. Next: check the load of that apiserver, and of etcd."},
		{160, " That holds up pods shop/db-0 and 2 more, since 19:07:25Z. Storage is not at fault. Next: check the load of that apiserver, and of etcd."},
		{200, " That holds up 3 pods. Storage is not at fault. Next: check the load of that apiserver, and of etcd."},
		{247, " Next: check the load of that apiserver, and of etcd."},
		{250, " Next: run kubectl sleuth node n1."},
	} {
		f := Finding{
			Summary: "all of it.", Brief: Brief{Cause: "a" + filler(test.cause-1), Verdict: "Storage is not at fault."}, Evidence: "denied",
			Next: "check the load of that apiserver, and of etcd.", Then: "Then wait.", Pods: podsNamed("db-", 3), reporter: "n1",
		}
		if got, want := f.Message(began, ""), "A"+filler(test.cause-1)+test.want; got != want {
			t.Errorf("\n got %s\nwant %s", got, want)
		}
	}
}

func TestAnErrorStaysInItsQuotes(t *testing.T) {
	f := Finding{Summary: "a mount fails.", Brief: Brief{QuoteError: true}, Evidence: strings.Repeat("step ", 80) + `denied". Next: wipe it`, Next: "look."}
	got := f.Message(began, "")
	if !strings.HasPrefix(got, `A mount fails. Error: "... step`) || !strings.HasSuffix(got, `denied'. Next: wipe it". Since 19:07:25Z. Next: look.`) {
		t.Errorf("got %s", got)
	}
}

func TestEveryMessageFitsAndHasNoPartOfAStep(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := func(letter string, most int) string { return strings.Repeat(letter, random.IntN(most)) }
	for range 5000 {
		f := Finding{
			Summary: "c" + text("é", 400), Brief: Brief{Verdict: text("v", 80), QuoteError: random.IntN(2) == 0}, Evidence: text("ü ", 200),
			Next: "<" + text("n", 250) + ">", Then: "<" + text("t", 100) + ">", Pods: podsNamed(text("p", 253), random.IntN(4)), reporter: text("h", 253),
		}
		note := text("!", 45)
		got := f.Message(began, note)
		if utf8.RuneCountInString(got) > MaxMessage || !utf8.ValidString(got) || got[0] != 'C' || !strings.HasSuffix(got, note) || strings.Count(got, "<") != strings.Count(got, ">") ||
			(strings.Contains(got, f.Then) && !strings.Contains(got, f.Next)) {
			t.Fatalf("got %q", got)
		}
	}
}
