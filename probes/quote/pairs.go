package quote

import "strings"

// A key is a word that may name a value.
type key struct {
	name  string
	start int
	// end is after the closing quote of a key that is quoted.
	end    int
	quoted bool
}

// word reads the word at i, and hides the value that it names if that is needed. It returns the index at which to continue.
func (s *scanner) word(i int) int {
	end := s.skip(i, isKeyByte)
	k := key{name: s.text[i:end], start: i, end: end}
	if size := s.quoteMark(end); size > 0 {
		k.end, k.quoted = end+size, true
	}
	next := s.skip(k.end, isSpace)
	var hidden int
	switch c := s.at(next); {
	case c == '=':
		hidden = s.assignment(k, next+1)
	case next == end && strings.HasPrefix(s.text[end:], "%3D"):
		hidden = s.assignment(k, end+len("%3D"))
	case isFlag(k.name) && isOneOf(s.at(i-1), " \n\"'`[("):
		hidden = s.flag(k, next)
	case c == ':':
		hidden = s.colon(k, next+1)
	case c == '(' && next == end:
		hidden = s.call(k)
	case next == end && (c == '[' || c == '%') && classOf(k.name) >= secret && !namesObject(k.name): // key[value], or one that is encoded for a URL.
		hidden = s.value(secret, end)
	case next > k.end || (c == ',' && k.quoted):
		hidden = s.mention(k, next)
	}
	return max(end, hidden)
}

// The methods below read one syntax each. They return the end of what they hid, or 0.

// assignment reads key=value, key = value and key => value.
func (s *scanner) assignment(k key, value int) int {
	if s.at(value) == '>' && (k.quoted || s.at(value+1) == ' ') {
		value++
	}
	class, isSpaced := classOf(k.name), s.at(value) == ' '
	if k.name == "code" && isOneOf(s.at(k.start-1), "?&") { // In a URL it is OAuth's, and not an error's.
		class = secret
	}
	value = s.skip(value, isSpace)
	switch {
	case class < secret && k.name[0] == '/', class < secret && s.at(k.start-1) == '@': // A directory, or a CephFS source.
		return 0
	case isSpaced && s.at(k.end) == '=' && (class < secret || s.startsArgument(value)): // The value is empty.
		return 0
	case s.at(value) == '=' && !isAlphanumeric(s.at(value+1)) && class < secret: // A comparison, or the padding of base64.
		return 0
	}
	return s.value(class, value)
}

func isFlag(word string) bool {
	name := strings.TrimPrefix(strings.TrimPrefix(word, "-"), "-")
	return name != word && name != "" && isLetter(name[0])
}

// flag reads --flag value, also as two elements of a list.
func (s *scanner) flag(k key, value int) int {
	if rest, ok := strings.CutPrefix(k.name, "-p"); ok && strings.Trim(rest, "abcdefghijklmnopqrstuvwxyz-.") != "" { // As for mysql.
		return s.hide(k.start+len("-p"), s.bareEnd(k.start+len("-p"), unknown))
	}
	if k.quoted && s.at(value) == ',' {
		value = s.skip(value+1, isSpaceOrNewline)
	}
	size, class := s.quoteMark(s.skipPrefix(value)), classOfFlag(k.name)
	word := s.wordAt(value + size)
	switch {
	case k.quoted && size == 0, !k.quoted && value == k.end, strings.HasSuffix(k.name, "."):
		return 0
	case isFlag(word) && (class < secret || word[1] == '-' || len(word) == len("-v")):
		return 0
	case size == 0 && class != password && (isProse(word) || s.isLabel(value)), class == unknown && s.startsOption(value+size):
		return 0
	}
	return s.value(class, value)
}

// colon reads key:value. It leaves key: value to the method label, unless that is clearly an entry of a map.
func (s *scanner) colon(k key, after int) int {
	value := s.skip(after, isSpace)
	if !hasAny(k.name, isLetter) || s.at(value) == '\n' || strings.HasPrefix(s.text[after:], "//") {
		return 0
	}
	class, isQuoted := classOf(k.name), s.quoteMark(value) > 0 && s.frameAt(value).end != value
	isEntry := s.frameAt(after).kind == inMap && (k.quoted || isOneOf(s.at(k.start-1), " \n,{[<"))
	switch {
	case value > after && isEntry && s.startsEntry(value) && !isQuoted: // The value is empty.
		return 0
	case value > after && isEntry && (k.quoted || isQuoted || isOneOf(s.before(k.start), "{,")):
		return s.value(class, value)
	case value > after:
		return s.label(k, class, value)
	case isPort(s.wordAt(value)) && isObjectName(k.name) && strings.ContainsAny(k.name, ".-") && (!isEntry || class == unknown):
		return 0
	case isEntry, k.quoted, isQuoted, class >= secret && s.at(k.start-1) != ':', isCompound(k.name) && isOpaque(s.wordAt(value)):
		return s.value(class, value)
	case strings.HasSuffix(strings.TrimRight(s.text[:k.start], `\"`), "User "): // That is RBAC's, as in "oidc:me@example.com".
		return 0
	}
	// What is left may be user:password@host, or MySQL's user:password@tcp(host).
	at := s.passwordEnd(value, maxWords/2)
	if at > 0 && (strings.HasPrefix(s.text[at:], "@tcp(") || (s.at(value) != '/' && at < s.wordEnd(value, at+1) && !strings.Contains(s.text[value:at], "://"))) {
		return s.hide(value, at)
	}
	return 0
}

// before returns the last byte before i that is not a space.
func (s *scanner) before(i int) byte {
	for i--; s.at(i) == ' '; i-- {
		s.budget--
	}
	return s.at(i)
}

// call reads key(value), as Azure's drivers write it.
func (s *scanner) call(k key) int {
	class := classOf(k.name)
	if class <= user || strings.ContainsAny(k.name, "./") {
		return 0
	}
	end := k.end
	for end < len(s.text) && (s.text[end] != ')' || !s.mayFollowCloser(end+1)) {
		end = s.skip(end+1, func(c byte) bool { return c != ')' })
	}
	inner := s.text[k.end+1 : end]
	switch {
	case inner == "s", isMask(inner), isPodAndUID(k.name, inner), namesObject(k.name) && isObjectName(inner):
		return 0
	case class == unknown && (end == len(s.text) || isHarmless(inner) || isSentence(inner) || s.startsKeywords(k.end+1) || (!isCompound(k.name) && !isOpaque(inner))):
		return 0
	}
	return s.hide(k.end+1, end)
}

// startsKeywords reports whether the arguments of a Python repr are next.
func (s *scanner) startsKeywords(i int) bool {
	end := s.skip(i, isKeyByte)
	return s.at(end) == '=' && (s.quoteMark(end+1) > 0 || s.startsOption(i))
}

// element reads <key>value</key>, and returns the index at which to continue.
func (s *scanner) element(open int) int {
	end := s.skip(open+1, isTagByte)
	name, value := s.text[open+1:end], end+1
	if s.at(end) == ' ' { // Its attributes are read afterwards.
		value = s.skip(end, func(c byte) bool { return c != '>' && c != '<' }) + 1
	}
	if !isLetter(s.at(open+1)) || s.at(value-1) != '>' || s.at(value-2) == '/' || isMask(s.text[open:value]) {
		return open + 1
	}
	class := classOf(name)
	if content := s.skip(value, isSpaceOrNewline); class <= user || (s.at(content) == '<' && isLetter(s.at(content+1)) && class == unknown) {
		return open + 1
	}
	size := strings.Index(s.text[value:], "</"+name+">")
	if size < 0 {
		s.budget -= len(s.text) - value
		if class >= secret {
			return max(open+1, s.value(class, value))
		}
	} else if s.budget -= size; class >= secret || (!isHarmless(s.text[value:value+size]) && !isSentence(s.text[value:value+size])) {
		s.hide(value, value+size)
		if s.at(end) == '>' {
			return value + size
		}
	}
	return open + 1
}
