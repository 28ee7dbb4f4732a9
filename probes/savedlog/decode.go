package savedlog

import (
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/nodesleuth/nodesleuth/probes/substr"
)

// decode returns the input as UTF-8. Without a byte order mark the bytes pass unchanged, because journalctl's export format has binary fields.
func decode(from io.Reader) io.Reader {
	return transform.NewReader(from, unicode.BOMOverride(transform.Nop))
}

// isBinary goes by the control characters at the start. NULs do not count: a crash and logrotate leave them in logs.
func isBinary(head string) bool {
	var controls, all int
	for _, b := range []byte(head[:min(len(head), 8<<10)]) {
		if b != 0 {
			all++
		}
		if b < ' ' && !has("\x00\t\n\f\r\x1b\x1e", b) {
			controls++
		}
	}
	return controls*25 > all && !substr.HasAnyPrefix(head, "__CURSOR=", "__REALTIME_TIMESTAMP=")
}
