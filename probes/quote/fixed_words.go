package quote

import "strings"

// FixedWords returns the first words of an error that are not names, numbers or paths. They are the same for its repeats about other objects.
func FixedWords(text string) string {
	const maxWords = 12
	words := make([]string, 0, maxWords)
	for word := range strings.FieldsSeq(text) {
		if strings.ContainsAny(word, `0123456789"'/_=-`) {
			continue
		}
		if words = append(words, word); len(words) == maxWords {
			break
		}
	}
	return strings.Join(words, " ")
}
