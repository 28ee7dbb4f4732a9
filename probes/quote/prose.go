package quote

import "strings"

// In prose, no syntax says what is a key and what is its value.

// label reads key: value. That can be YAML or a header, but it is also how one error wraps another.
// So the value is hidden only if the key's position or the value's form suggests a credential.
func (s *scanner) label(k key, class class, value int) int {
	size := s.quoteMark(value)
	word := s.wordAt(value + size)
	isScheme := strings.HasSuffix(strings.ToLower(k.name), "authorization") && schemes.has(strings.ToLower(word))
	switch {
	case class <= user:
		return 0
	case size > 0:
	case isScheme, word == "|", word == ">": // A header's credential, and YAML's value of several lines, are the next word.
		return s.value(class, s.skip(value+len(word), isSpaceOrNewline))
	case isProse(word), s.isLabel(value), k.quoted && class != password:
		return 0
	case class == unknown && (s.startsOption(value) || s.separatorOf(value) == ':'):
		return 0
	}
	line := s.text[value:s.lineEnd(value)]
	startsLine := s.startsLine(k.start) && (k.start > 0 || value+len(line) < len(s.text))
	standsAlone := s.startsLine(k.start) || k.quoted || isCompound(k.name) || isOneOf(s.before(k.start), `"',;{<`)
	isCode := hasAny(word, isDigit) && hasAny(word, isLetter)
	if words := wordsOf(k.name); class == secret && secrecyOf(words[len(words)-1]) < secret && isSentence(line) {
		class = unknown // A reason, such as TokenExpired.
	}
	var hide bool
	switch {
	case class == password && (standsAlone || !namesObject(k.name)):
		hide = true
	case class >= secret && namesObject(k.name):
		hide = isOpaque(word) || (isCode && hasOnly(word, isAlphanumeric)) || (standsAlone && (size > 0 || startsLine || k.name == "secret"))
	case class == secret:
		hide = standsAlone || isCode || size > 0 || isOpaque(word)
	case isProse(k.name) || strings.Contains(k.name, "/"):
	case size > 0:
		hide = (standsAlone || isOpaque(word)) && !isSentence(s.text[value:max(value, s.closingQuote(value))])
	default:
		hide = isOpaque(word) || (startsLine && !strings.Contains(line, " ")) ||
			(isCompound(k.name) && !isSentence(line) && (startsLine || (isCode && hasOnly(word, isAlphanumeric))))
	}
	switch {
	case !hide:
		return 0
	case startsLine && size == 0 && !s.isShown(class, value) && !s.startsMap(value):
		return s.hide(value, value+len(line))
	}
	return s.value(class, value)
}

// startsLine reports whether only indentation and YAML's dash come before i on its line.
func (s *scanner) startsLine(i int) bool {
	for i--; isOneOf(s.at(i), " -"); i-- {
		s.budget--
	}
	return s.at(i) == '\n' || s.isEscapedBlank(i-1)
}

// maxLine is how far a value of YAML is followed.
const maxLine = 200

func (s *scanner) lineEnd(i int) int {
	limit := min(s.frameAt(i).end, i+maxLine)
	for i < limit && s.text[i] != '\n' && !s.isEscapedBlank(i) {
		i++
	}
	if i == limit && limit < s.frameAt(i).end {
		return s.skip(i, isVisible)
	}
	return i
}

// mention reads prose such as "with password x", and a pair such as ('password', 'x').
func (s *scanner) mention(k key, value int) int {
	if k.quoted && strings.HasPrefix(s.text[value:], "with value ") { // The kubelet's iSCSI plugin.
		return s.value(max(unknown, classOf(k.name)), value+len("with value "))
	}
	if k.name == "echo" { // That is how a helper gets a password on its standard input.
		if input, _, ok := strings.Cut(s.text[value:s.lineEnd(value)], " | "); ok {
			return s.hide(value, value+len(input))
		}
	}
	class := secrecyOf(k.name)
	if class < secret || classOf(k.name) < secret || strings.ContainsAny(k.name, "-/") || strings.HasSuffix(k.name, ".") {
		return 0
	}
	if s.at(value) == ',' {
		value = s.skip(value+1, isSpace)
	} else if strings.HasPrefix(s.text[value:], "is ") {
		value += len("is ")
	}
	size := s.quoteMark(value)
	word := s.wordAt(value + size)
	isCode := len(word) >= 6 && hasAny(word, isDigit) && hasAny(word, isLetter)
	switch {
	case isFlag(word), k.quoted && (size == 0 || s.startsEntry(value)), s.isShown(class, value), !hasAny(word, isAlphanumeric):
		return 0
	case size == 0 && (isProse(word) || harmlessWords.has(word) || s.startsOption(value)):
		return 0
	case class == password, isOpaque(word):
	case namesObject(k.name) && (!isCode || !hasAny(word, isUpper) || !hasOnly(word, isAlphanumeric)), !isCode && !k.quoted:
		return 0
	}
	if size > 0 {
		return s.value(class, value)
	}
	return s.hide(value, value+len(word))
}
