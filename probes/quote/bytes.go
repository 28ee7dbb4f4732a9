package quote

import "strings"

func isOneOf(c byte, these string) bool { return strings.IndexByte(these, c) >= 0 }
func isLower(c byte) bool               { return 'a' <= c && c <= 'z' }
func isUpper(c byte) bool               { return 'A' <= c && c <= 'Z' }
func isDigit(c byte) bool               { return '0' <= c && c <= '9' }
func isLetter(c byte) bool              { return isLower(c) || isUpper(c) }
func isAlphanumeric(c byte) bool        { return isLetter(c) || isDigit(c) }
func isSpace(c byte) bool               { return c == ' ' }
func isSpaceOrNewline(c byte) bool      { return c == ' ' || c == '\n' }
func isVisible(c byte) bool             { return !isSpaceOrNewline(c) }

func isKeyByte(c byte) bool {
	return isAlphanumeric(c) || c == '_' || c == '-' || c == '.' || c == '/'
}

func isTagByte(c byte) bool { return isKeyByte(c) || c == ':' }

func count(text string, these func(byte) bool) (n int) {
	for i := range len(text) {
		if these(text[i]) {
			n++
		}
	}
	return n
}

func hasAny(text string, these func(byte) bool) bool { return count(text, these) > 0 }
func hasOnly(text string, these func(byte) bool) bool {
	return text != "" && count(text, these) == len(text)
}
