package quote

import "strings"

// value hides the value at i, unless its key or its own form shows it to be harmless. It returns the end of what it hid, or 0.
func (s *scanner) value(class class, i int) int {
	switch {
	case class == harmless, i >= s.frameAt(i).end, s.at(i) == '\n':
		return 0
	case class == user:
		return s.afterUser(i + s.quoteMark(i))
	case s.isShown(class, i), class == unknown && s.startsMap(i):
		return 0
	}
	return s.hide(i, s.valueEnd(i, class))
}

// afterUser hides the password in user%password and user:password.
func (s *scanner) afterUser(i int) int {
	end := s.skip(i, func(c byte) bool { return isKeyByte(c) || c == '\\' || c == '@' })
	if s.at(end) == '%' || (s.at(end) == ':' && isVisible(s.at(end+1)) && s.text[i:end] != "system") {
		if opener := i - 1; isOneOf(s.at(opener), `"'`) {
			return s.hide(end+1, s.skip(end, func(c byte) bool { return c != s.text[opener] }))
		}
		return s.value(password, end+1)
	}
	return 0
}

// isShown reports whether the value at i may be shown. It checks only the first word, because prose may follow.
func (s *scanner) isShown(class class, i int) bool {
	word := s.wordAt(i)
	if size := s.quoteMark(i); size > 0 {
		if end := s.closingQuote(i); end >= 0 {
			word = s.text[i+size : end]
		}
	} else if end := s.skip(i, isKeyByte); isOneOf(s.at(end), ",;&") && (s.text[i:end] == redacted || (end > i && s.startsPair(end+1))) {
		word = s.text[i:end]
	}
	return isMask(word) || (class == secret && isReference(word)) || (class == unknown && isHarmless(word))
}

func (s *scanner) valueEnd(i int, class class) int {
	closed := -1
	i = s.skipPrefix(i)
	if size := s.quoteMark(i); size > 0 {
		if end := s.closingQuote(i); end >= 0 {
			closed = end + size
		}
	} else if open := s.skip(i, func(c byte) bool { return isKeyByte(c) || c == '&' }); isOneOf(s.at(open), "[{") {
		if strings.HasPrefix(s.text[open:], "[]") || strings.HasPrefix(s.text[open:], "[string]") {
			open = s.skip(open, func(c byte) bool { return isKeyByte(c) || c == '[' || c == ']' })
		}
		if isOneOf(s.at(open), "[{") {
			closed = s.closingBracket(open) + 1
		}
	}
	switch {
	case closed <= 0:
		return s.bareEnd(i, class)
	case closed >= s.limit(i) || isOneOf(s.at(closed), " \n)]}>") || s.isEscapedBlank(closed) || strings.HasPrefix(s.text[closed:], "/>") || s.frameAt(i).kind >= inList:
		return closed
	case isOneOf(s.at(closed), ",;") && (!isVisible(s.at(closed+1)) || s.startsPair(closed+1) || s.quoteMark(closed+1) > 0):
		return closed
	}
	return max(closed, s.bareEnd(closed, class)) // The quotes were part of it.
}

// limit returns the end of the frame around i. It skips a closing bracket in the middle of a word, which may be part of a password.
func (s *scanner) limit(i int) int {
	for {
		f := s.frameAt(i)
		if f.end == len(s.text) || f.kind == inQuotes || f.kind == inElement {
			return f.end
		}
		next := s.skip(f.end, func(c byte) bool { return isOneOf(c, ")]}.:;,") })
		if !isVisible(s.at(next)) || s.at(next) == '\\' || s.quoteMark(next) > 0 || s.startsPair(next) || s.startsMap(next) || s.budget < 0 {
			return f.end
		}
		i = f.end + 1
	}
}

// wordEnd returns the end of the word at i. A comma, semicolon or ampersand ends it only before a known option.
func (s *scanner) wordEnd(i, limit int) int {
	for ; i < limit && isVisible(s.text[i]) && s.budget >= 0; i++ {
		s.budget--
		switch c := s.text[i]; {
		case c == ',' && s.at(i+1) == ',': // That is how CIFS takes a comma in a password.
			i++
		case isOneOf(c, ",;&") && s.startsOption(i+1), c == ',' && s.quoteMark(i+1) > 0 && s.startsEntry(i+1):
			return i
		case c == '<' && s.at(i+1) == '/' && s.at(s.skip(i+1, isTagByte)) == '>':
			return i
		case s.isEscapedBlank(i):
			if next := i + len(`\n`); next >= limit || isOneOf(s.at(next), " \n\\") || s.startsArgument(next) || s.startsEntry(next) {
				return i
			}
		}
	}
	return min(i, limit)
}

// wordAt returns the word at i without the punctuation after it.
func (s *scanner) wordAt(i int) string {
	if i >= len(s.text) {
		return ""
	}
	return strings.TrimRight(s.text[i:max(i, s.wordEnd(i, s.limit(i)))], `.,:;"'\`)
}

// maxWords is how far a password of several words is followed through what reads like prose.
const maxWords = 8

// bareEnd returns the end of a value without quotes. Such a value may contain any character, so it runs
// up to something that is known: an option, an argument, the end of its list, or the words of an error.
func (s *scanner) bareEnd(i int, class class) int {
	limit, kind := s.limit(i), s.frameAt(i).kind
	end := s.wordEnd(i, limit)
	// beforeProse is where the value ends if prose follows it. words counts the words of that prose.
	beforeProse, words := end, 0
	for words <= maxWords && s.budget >= 0 {
		if end < limit && isOneOf(s.at(end), ",;&") {
			return end
		}
		next := s.skip(end, isSpace)
		if next >= limit || next == end || s.at(next) == '\n' || (kind != inElement && s.startsArgument(next)) || (kind == inMap && s.separatorOf(next) == ':') {
			break
		}
		word := s.wordAt(next)
		if words > 0 || (kind < inElement && (isOneOf(s.at(end-1), ":.") || isProse(word))) {
			words++
		}
		if end = s.wordEnd(next, limit); words == 0 && (class >= secret || !hasOnly(word, isLetter)) {
			beforeProse = end
		}
	}
	if words > 0 {
		end = beforeProse
	}
	if end == limit && kind >= inQuotes {
		return end
	}
	return max(min(i+1, end), i+len(strings.TrimRight(s.text[i:max(i, end)], ".,:;")))
}

// startsOption reports whether a key that is known is next, or a mount option that has no value.
func (s *scanner) startsOption(i int) bool {
	end := s.skip(i, isKeyByte)
	name := s.text[min(i, end):end]
	if isOneOf(s.at(end), "=:") && isVisible(s.at(end+1)) && s.at(end+1) != '=' {
		return name != "" && classOf(name) != unknown
	}
	return isOneOf(s.at(end), ", \n\\\"']") && mountFlags.has(name)
}

// startsPair reports whether any key is next, with its value.
func (s *scanner) startsPair(i int) bool {
	end := s.skip(i, isKeyByte)
	return isLetter(s.at(i)) && isOneOf(s.at(end), "=:") && isVisible(s.at(end+1)) && s.at(end+1) != '='
}

// startsArgument reports whether the word at i is clearly no part of the value before it.
func (s *scanner) startsArgument(i int) bool {
	end := s.skip(i, isKeyByte)
	name := s.text[i:end]
	if isFlag(name) {
		return name[1] == '-' || len(name) == len("-v") || classOf(name) != unknown || mountFlags.has(strings.TrimPrefix(name, "-o"))
	}
	if s.at(end) == '=' {
		return s.startsPair(i)
	}
	return s.startsOption(i) || s.isLabel(i) || isLocation(s.text[i:s.skip(end, isVisible)]) || name == "..."
}

// isLabel reports whether the word at i leads an error, as "Output:", "mount.nfs:" and "AccessDenied:" do.
func (s *scanner) isLabel(i int) bool {
	end := s.skip(i, isKeyByte)
	if name := s.text[min(i, end):end]; name != "" && s.at(end) == ':' && !isVisible(s.at(end+1)) {
		program, _, _ := strings.Cut(name, ".")
		return isProse(program) || classOf(name) != unknown || (hasOnly(name, isLetter) && isUpper(name[0]) && isCompound(name))
	}
	return false
}

// authority reads what follows the two slashes of a URL or a share, and returns the index at which to continue.
func (s *scanner) authority(i int) int {
	end := s.skip(i, func(c byte) bool { return isVisible(c) && !isOneOf(c, `/:%?"[`) })
	name, separator := s.text[i:end], s.at(end)
	if separator == '%' { // It may only encode a part of the user's name.
		if colon := s.skip(end, func(c byte) bool { return isKeyByte(c) && c != '/' || c == '%' }); s.at(colon) == ':' {
			end = colon
		}
	}
	if port := s.skip(end+1, isDigit); separator == ':' && port > end+1 && !isAlphanumeric(s.at(port)) && s.at(port) != '@' &&
		(strings.Contains(name, ".") || name == "localhost" || !isVisible(s.at(port))) {
		separator = '/'
	}
	if separator == ':' || separator == '%' {
		if at := s.passwordEnd(end+1, maxWords/2); at > 0 {
			return s.hide(end+1, at)
		}
		if name == "" && separator == ':' { // It has been cut off.
			return max(end+1, s.value(password, end+1))
		}
	}
	// A token can stand in for the user, as for git.
	if token, _, ok := strings.Cut(name, "@"); ok && (len(token) >= 15 || isOpaque(token)) && !strings.HasSuffix(name, "@sha256") {
		return s.hide(i, i+len(token))
	}
	if s.at(end) == ':' {
		return end + 1 // A host's name is no key.
	}
	return i
}

// passwordEnd returns the index of the @ before a host, within that many words, or 0. A password can contain an @ too.
func (s *scanner) passwordEnd(i, words int) int {
	for limit := s.limit(i); words > 0 && i < limit; words-- {
		end := min(limit, s.skip(i, isVisible))
		word, _, _ := strings.Cut(s.text[i:end], "@sha256:")
		if at := strings.LastIndexByte(word, '@'); at >= 0 {
			return i + at
		}
		if i = end + 1; s.at(end) != ' ' || strings.HasSuffix(word, ":") || s.startsArgument(min(i, limit)) {
			break
		}
	}
	return 0
}
