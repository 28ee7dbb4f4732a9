package quote

import (
	"math/rand/v2"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

func linesOf(t testing.TB, file string) (lines []string) {
	t.Helper()
	content, err := os.ReadFile("testdata/" + file)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.SplitSeq(string(content), "\n") {
		if line != "" && line[0] != '#' {
			lines = append(lines, strings.ReplaceAll(line, "⏎", "\n"))
		}
	}
	return lines
}

const word = "zq7Xv3zq7Xv3zq7Xv3"

// fill puts a credential in a form, as testdata/forms.txt describes.
func fill(form, credential string) string {
	within := func(text string) string { quoted := strconv.Quote(text); return quoted[1 : len(quoted)-1] }
	quoted := strconv.Quote(credential)
	return strings.NewReplacer(
		"«", "", "»", "", "SECRET", credential, "WORD", word, "QUOTED3", within(within(quoted)), "QUOTED2", within(quoted), "QUOTED", quoted,
		"REPR", "'"+strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace(credential)+"'",
		"SHELL", "'"+strings.ReplaceAll(credential, "'", `'\''`)+"'",
	).Replace(form)
}

var placeholder = regexp.MustCompile(`(?s)«.*?»|SECRET|WORD|QUOTED\d?|REPR|SHELL`)

// wantOnlyHidden requires that the credential goes, and all else stays.
func wantOnlyHidden(t *testing.T, form, credential string) {
	t.Helper()
	text, want := fill(form, credential), Escape(placeholder.ReplaceAllString(form, redacted))
	if got := Redact(text); got != want {
		t.Errorf("for  %q\ngot  %q\nwant %q", text, got, want)
	}
}

func TestEachFormLosesItsCredentialAndNothingElse(t *testing.T) {
	forms := linesOf(t, "forms.txt")
	t.Logf("%d forms", len(forms))
	for _, form := range forms {
		for _, credential := range []string{
			word, "zqxv", "73519", "zq,xv", "zq,,xv", "zq@xv", "zq xv", "zq xv zq", `zq"xv`, "zq'xv", "zq/xv", "/zq+xv==", "zq=xv", "zq;xv", "zq&xv",
			"zq:xv", "zq,xv=zq", "zq%xv", `zq\xv`, "zq)xv", "zq(xv", "zq]xv", "zq}xv", "zq<xv>", "zq#xv?", "zqé€xv!",
		} {
			wantOnlyHidden(t, form, credential)
		}
	}
}

func TestErrorsStayReadable(t *testing.T) {
	for _, text := range linesOf(t, "readable.txt") {
		if got := Redact(text); got != Escape(text) {
			t.Errorf("got  %q\nwant %q", got, text)
		}
	}
}

func TestAPasswordOfCommonWords(t *testing.T) {
	for _, form := range []string{
		"-o password=SECRET,vers=3.0 //files.example/share", "{User:svc Password:SECRET Port:22}", `["--password=SECRET","--verbose"]`,
		"[--password SECRET --verbose]", "password=QUOTED failed",
	} {
		wantOnlyHidden(t, form, "zq is not the key")
	}
}

func pick(random *rand.Rand, from string, n int) string {
	picked := make([]byte, n)
	for i := range picked {
		picked[i] = from[random.IntN(len(from))]
	}
	return string(picked)
}

func TestTheValueOfAnUnknownKeyIsHidden(t *testing.T) {
	forms := []string{
		"mount -o rw,KEY=SECRET,vers=3.0 /mnt/x", "mount -o KEY=SECRET /mnt/x", "tool --KEY=SECRET --verbose", "tool --KEY SECRET --verbose",
		"[tool --KEY SECRET]: exit status 1", `["--KEY",QUOTED]`, `['--KEY', REPR]`, `["--KEY" QUOTED]`, `err="[\"--KEY\",QUOTED2]"`,
		"https://s3.example/b?KEY=SECRET&limit=5", "Server=db;KEY=SECRET;Port=1", "KEY=SECRET\nOutput: it failed", "KEY = SECRET", "KEY=QUOTED failed",
		"map[KEY:SECRET pool:kube]", "{Pool:kube KEY:SECRET}", "T{KEY:QUOTED, Port:1}", `{"KEY":QUOTED}`, `{'KEY': REPR}`, `"{\"KEY\":QUOTED2}"`,
		"<KEY>SECRET</KEY>", `<a KEY=QUOTED>`, "a:\n  KEY: QUOTED\n  port: 1", "KEY:QUOTED port:1",
	}
	random := rand.New(rand.NewPCG(1, 2))
	// No word of any list has these letters alone.
	part := func() string { return pick(random, "jqxz", 3) + pick(random, "jqxzJQXZ0123456789", random.IntN(6)) }
	for range 20000 {
		key, value := pick(random, "jqxz", 4), part()
		for range random.IntN(3) {
			key += []string{"_", "-", ".", "Q"}[random.IntN(4)] + pick(random, "jqxz", 3)
		}
		for range random.IntN(4) {
			value += pick(random, `,@ "'/;+!#$%^&*~|\`, 1) + part()
		}
		if !strings.Contains(value, " ") { // A word and = after a space are the next key.
			value += "=="[:random.IntN(3)]
		}
		if wantOnlyHidden(t, strings.ReplaceAll(forms[random.IntN(len(forms))], "KEY", key), value); t.Failed() {
			return
		}
	}
}

func wantSettled(t *testing.T, text string) {
	t.Helper()
	clean, whole := Clean(text), Redact(text)
	if Clean(clean) != clean || Redact(clean) != clean || Redact(whole) != whole {
		t.Fatalf("for  %q\ngot  %q\nthen %q", text, clean, Clean(clean))
	}
	if utf8.RuneCountInString(clean) > MaxLength || Escape(clean) != clean || Escape(whole) != whole || !utf8.ValidString(whole) {
		t.Fatalf("for %q\ngot %q and %q", text, clean, whole)
	}
}

func TestScrapsOfFormsSettle(t *testing.T) {
	lines := append(linesOf(t, "forms.txt"), linesOf(t, "readable.txt")...)
	random := rand.New(rand.NewPCG(3, 4))
	for range 5000 {
		var text string
		for range 1 + random.IntN(12) {
			line := fill(lines[random.IntN(len(lines))], "zq, xv")
			line = line[random.IntN(len(line)):]
			text += line[:random.IntN(len(line)+1)]
		}
		wantSettled(t, text)
	}
}

func FuzzClean(f *testing.F) {
	for _, form := range linesOf(f, "forms.txt") {
		f.Add(fill(form, "zq, xv"))
	}
	f.Fuzz(wantSettled)
}

func TestTextThatIsCleanStaysSoInASentence(t *testing.T) {
	for _, form := range linesOf(t, "forms.txt") {
		sentence := "The driver says: " + Clean(fill(form, word)) + ". Nothing works until it is mended."
		if got := Redact(sentence); got != sentence && !strings.Contains(form, "cut off") {
			t.Errorf("got  %q\nwant %q", got, sentence)
		}
	}
}

// With quadratic work, each of these would take many minutes.
func TestTheWorkIsLinear(t *testing.T) {
	for _, unit := range []string{
		`a="x `, "{", "{a:", "map[", "(", "a(", "<a>", "<a ", "//a:", "a:", "a:b", "a=1,", "a: ", "-a ", " ", `\`, "password ", "key=a is ", "a.", "eyJ",
		"PRIVATE KEY-----", "-----END PRIVATE KEY-----", `"a",`, "user=a", "[a]", "a%3D", "- ", `\na:`, `a=\nx`,
	} {
		if got := Redact(strings.Repeat(unit, 1<<18/len(unit)) + " password=zqxv"); strings.Contains(got, "zqxv") {
			t.Errorf("the password is shown after many of %q", unit)
		}
	}
}

func BenchmarkClean(b *testing.B) {
	const text = `MountVolume.SetUp failed for volume "kube-api-access-x7k2p" (UniqueName: "kubernetes.io/projected/0f1e2d3c-kube-api-access-x7k2p") pod "db-0" : ` +
		`failed to fetch token: serviceaccounts "default" is forbidden: User "system:node:n1" cannot create resource "serviceaccounts/token"`
	for b.Loop() {
		Clean(text)
	}
}
