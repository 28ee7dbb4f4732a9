package quote

import "testing"

func TestRedactJSON(t *testing.T) {
	for document, want := range map[string]string{
		`{"a": ["-o password=zq,rw", 1, "x\\"], "b":null}`:                   `{"a": ["-o password=REDACTED,rw", 1, "x\\"], "b":null}`,
		"{\"a\u202e\":\"\\u001b[2J\u009b\u007f\u2066\\n\\\"<é>\\\"\"}\n":     "{\"a \":\" [2J    \\\"<é>\\\"\"}\n",
		`{"safeSteps":["run x --a b\u001b","c=dddd"],"evidence":["c=dddd"]}`: `{"safeSteps":["run x --a b ","c=dddd"],"evidence":["c=REDACTED"]}`,
		`{"steps":[{"text":"x --a b","command":"x --a b"}]}`:                 `{"steps":[{"text":"x --a b","command":"x --a b"}]}`,
		`{"a":"cut off, password=zq`:                                         `{"a":"REDACTED"`,
	} {
		if got := string(RedactJSON([]byte(document))); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
