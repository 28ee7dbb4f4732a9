package quote

import (
	"regexp"
	"strings"
	"testing"
)

func TestAroundKeepsTheMatchAndHidesTheSecret(t *testing.T) {
	padding := strings.Repeat("é", MaxLength)
	text := padding + " -o password=hunter2,hard " + padding + " wrong fs type"
	got := Around(text, regexp.MustCompile("hard"))
	if len([]rune(got)) > MaxLength || !strings.Contains(got, "password=REDACTED,hard") || !strings.HasSuffix(got, "wrong fs type") {
		t.Errorf("got %q", got)
	}
	if got := Around(text, regexp.MustCompile("hunter2")); got != Clean(text) {
		t.Errorf("for a match in the secret, got %q", got)
	}
}

func TestClean(t *testing.T) {
	for text, want := range map[string]string{
		"a\n\tb\x1b[31m c\u202e\xff":                          "a b [31m c",
		"mount -o name=admin,secret=AQDx/a+b==,rw":            "mount -o name=admin,secret=REDACTED,rw",
		`-o Password="a b" --key AQDx --key=AQDx`:             "-o Password=REDACTED --key REDACTED --key=REDACTED",
		"s3://user:hunter2@host/x and https://192.0.2.1:6443": "s3://user:REDACTED@host/x and https://192.0.2.1:6443",
		`secret "tls" not found`:                              `secret "tls" not found`,
	} {
		if got := Clean(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	long := Clean("mount failed: " + strings.Repeat("é", 5000) + " wrong fs type")
	if len([]rune(long)) > MaxLength || !strings.HasPrefix(long, "mount failed") || !strings.HasSuffix(long, "wrong fs type") {
		t.Errorf("got %q", long)
	}
}
