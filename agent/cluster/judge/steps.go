package judge

import (
	"regexp"
	"slices"
	"strings"
)

// step ends a sentence with a command to paste.
func step(text, command string) string { return text + ": `" + command + "`" }

var needsNoQuotes = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// shell quotes each word that needs it, since some come from fields that a storage driver or a tenant wrote.
func shell(words ...string) string {
	quoted := slices.Clone(words)
	for i, word := range quoted {
		if !needsNoQuotes.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// kubectl puts the flags last, where a plugin needs them.
func (j Judge) kubectl(args ...string) string {
	return shell(slices.Concat([]string{"kubectl"}, args, j.KubectlFlags)...)
}

// spellOut puts steps with real names in the place of one of the catalogue's, if it is there.
func spellOut(steps []string, general string, particular ...string) []string {
	if i := slices.Index(steps, general); i >= 0 {
		return slices.Concat(steps[:i], particular, steps[i+1:])
	}
	return steps
}

func (j Judge) askWhoHolds(volume string) string {
	return step("See which nodes have the volume, and whether a detach is safe", j.kubectl("sleuth", "volume", "pv/"+volume))
}

func (j Judge) describeNode(node string) string {
	return step("Read the conditions and Events of node "+node, j.kubectl("describe", "node", node))
}
