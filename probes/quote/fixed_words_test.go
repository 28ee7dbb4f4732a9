package quote

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestFixedWordsIgnoreNamesAndNumbers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		text := fmt.Sprintf(`Failed to warp "%c" of shop/web-%x after %d tries: open /run/%c: it is cold`, 'a'+random.IntN(26), random.Int(), random.IntN(99), 'a'+random.IntN(26))
		if got, want := FixedWords(text), "Failed to warp of after tries: open it is cold"; got != want {
			t.Fatalf("%s: got %q", text, got)
		}
	}
}
