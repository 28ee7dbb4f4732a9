package analyze

import (
	"path"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/internal/words"
	"github.com/nodesleuth/nodesleuth/probes/quote"
	"github.com/nodesleuth/nodesleuth/probes/savedlog"
)

// tally adds up how the inputs were read.
type tally struct {
	lines, recognised int
	warnings          warnings
	// missed has the inputs that could hold a cause, and were not understood or not read to their end.
	missed []string
	// waiting has the pods that are described as Pending or Terminating.
	waiting []string
}

func (t *tally) add(in input, summary savedlog.Summary) {
	t.lines, t.recognised = t.lines+summary.Lines, t.recognised+summary.Recognised
	t.waiting = append(t.waiting, summary.Waiting...)
	switch {
	case in.Member == "" && summary.IsBinary:
		t.warnings.add(in.Name, "it is binary, and no archive or journal file")
	case in.Member == "", summary.Recognised > 0:
		for _, warning := range summary.Warnings {
			t.warnings.add(in.Name, warning)
		}
		if unknown := summary.Lines - max(summary.Attributed, summary.Recognised); !summary.IsDescription && summary.Recognised > 0 && unknown >= 100 && unknown > summary.Lines*9/10 {
			t.miss(in.Name, "hardly a line in it has a known format")
		} else if summary.IsPartial {
			t.missed = append(t.missed, in.Name)
		}
	case summary.Lines == 0 && !summary.IsBinary:
	case summary.Attributed == 0 && isNamedAsLog(in.Member):
		t.miss(in.Name, "no line in it is recognised")
	default:
		t.warnings.add(in.Name, "passed over, as no log of a kubelet, a runtime or a kernel, and no Events")
	}
}

func (t *tally) miss(name, why string) {
	if t.warnings.add(name, why); len(t.missed) == 0 || t.missed[len(t.missed)-1] != name {
		t.missed = append(t.missed, name)
	}
}

// isNamedAsLog reports whether a member's name promises what analyze reads. If nothing in it is recognised, a cause may have been missed.
func isNamedAsLog(member string) bool {
	name := strings.ToLower(path.Base(member))
	hasAny := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(name, part) })
	}
	// macOS keeps the attributes of x.log in ._x.log.
	if strings.HasPrefix(name, "._") || hasAny("conf", ".service", ".toml", ".env", "flags", "version", ".crt", ".key", ".pem", ".png", ".jpg", ".sh", "dpkg", "audit", "cloud-init") {
		return false
	}
	return hasAny("kubelet", "events", "journal", "dmesg", "syslog", "messages", ".log")
}

// warnings gives a warning once for all the inputs that have it, since a bundle has thousands.
type warnings struct {
	texts  []string
	inputs map[string][]string
}

func (w *warnings) add(name, text string) {
	if w.inputs == nil {
		w.inputs = map[string][]string{}
	}
	if w.inputs[text] == nil {
		w.texts = append(w.texts, text)
	}
	w.inputs[text] = append(w.inputs[text], name)
}

func (w *warnings) sentences() []string {
	sentences := make([]string, len(w.texts))
	for i, text := range w.texts {
		sentences[i] = nameSome(w.inputs[text]) + ": " + quote.Escape(text) + "."
	}
	return sentences
}

// nameSome escapes the names, which an archive can choose.
func nameSome(names []string) string { return quote.Escape(words.Some(names, 10)) }
