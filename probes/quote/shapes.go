package quote

import "strings"

// knownShapes finds the credentials that can be recognised without a key.
func knownShapes(text string) (spans []span) {
	for i := 0; i < len(text); {
		if !isBase64(text[i]) {
			i++
			continue
		}
		start, end := i, runEnd(text, i, isBase64)
		if i > 0 && text[i-1] == '\\' { // The n of an escaped newline.
			start++
		}
		switch run := text[start:end]; {
		case strings.HasPrefix(run, "eyJ") && len(run) > 10: // A JSON web token, or JSON in base64.
			end = runEnd(text, end, func(c byte) bool { return isBase64(c) || isOneOf(c, "._-") })
			spans = append(spans, span{start, start + len(strings.TrimRight(text[start:end], "."))})
		case len(run) == 38 && strings.HasPrefix(run, "AQ"), isRandom(run): // The first is a Ceph key.
			end = runEnd(text, end, func(c byte) bool { return isBase64(c) || isOneOf(c, "=_-") })
			spans = append(spans, span{start, end})
		case (run == "DHHC" || run == "NVMeTLSkey") && strings.HasPrefix(text[end:], "-1:"):
			start = min(len(text), runEnd(text, end+len("-1:"), isDigit)+len(":"))
			if end = runEnd(text, start, func(c byte) bool { return isBase64(c) || c == '=' }); end > start && text[start-1] == ':' {
				spans = append(spans, span{start, end})
			}
		case run == "KEY" && strings.HasPrefix(text[end:], "-----") && strings.HasSuffix(text[:start], "PRIVATE "):
			if body := privateKey(text, start); body.end > body.start {
				spans, end = append(spans, body), body.end
			}
		}
		i = end
	}
	return spans
}

func isBase64(c byte) bool { return isAlphanumeric(c) || c == '+' || c == '/' }

func runEnd(text string, i int, these func(byte) bool) int {
	for i < len(text) && these(text[i]) {
		i++
	}
	return i
}

// isRandom reports whether a run of base64 changes between capitals, small letters and digits more often than names do.
func isRandom(run string) bool {
	if len(run) < 24 || count(run, isUpper) < len(run)/6 || count(run, isLower) < len(run)/6 {
		return false
	}
	changes := 0
	for i := 1; i < len(run); i++ {
		if a, b := run[i-1], run[i]; isDigit(a) != isDigit(b) || (isLower(a) && isUpper(b)) {
			changes++
		}
	}
	return changes >= len(run)/4
}

// privateKey returns the body after the KEY----- at i. The body is empty if that line ends a PEM block.
func privateKey(text string, i int) span {
	line := text[max(0, i-len("-----END ENCRYPTED PRIVATE ")):i]
	if strings.LastIndex(line, "END ") > strings.LastIndex(line, "BEGIN ") {
		return span{}
	}
	start := i + len("KEY-----")
	body, _, _ := strings.Cut(text[start:], "-----END")
	if strings.HasPrefix(body, redacted) {
		return span{start, start + len(redacted)}
	}
	return span{start, start + len(body)}
}
