package render

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
)

// BundleSaved says where a bundle is, and what it lacks.
func BundleSaved(out io.Writer, path string, size int, manifest api.BundleManifest) error {
	page := NewPage(out)
	page.Step(Plain, fmt.Sprintf("Wrote the bundle of %s to %s (%d KiB).", manifest.Node, path, (size+1023)>>10))
	page.List(Careful, "Left out", manifest.LeftOut)
	return page.Flush()
}

// Replay prints the answer of nodesleuth analyze for a bundle, and returns its outcome.
func Replay(out io.Writer, format Format, replay api.Replay) error {
	err := write(out, format, replay, describeReplay)
	if err == nil && replay.Blind && len(replay.Findings) == 0 {
		return errors.New("cannot tell: nothing was found, but not everything could be seen")
	}
	return cmp.Or(err, Outcome(len(replay.Findings)))
}

var bundleSources = map[api.BundleSource]string{api.FromAgent: " from its agent", api.FromCheck: " from one look at it", api.FromAPI: " from the API alone"}

func describeReplay(page *Page, replay api.Replay) {
	made := replay.Bundle
	page.Line(Strong, fmt.Sprintf("A bundle of %s at %s, made%s by nodesleuth %s.", made.Node, words.Stamp(made.Time), bundleSources[made.Source], made.Release))
	page.List(Careful, "Warnings", replay.Warnings)
	page.List(Careful, "Left out of the bundle", made.LeftOut)
	page.Gap()
	switch {
	case len(replay.Probes) > 0:
		describeCheck(page, replay.Check)
	case len(replay.Findings) == 0:
		page.Line(Careful, "Cannot tell whether "+made.Node+" was healthy.")
	default:
		wholeFindings(page, replay.Findings)
	}
	if len(replay.Recorded) > 0 {
		page.Gap()
		page.Line(Strong, "The findings that the bundle records:")
		wholeFindings(page, replay.Recorded)
	}
	if replay.History != nil {
		page.Gap()
		page.Line(Strong, "History:")
		describeHistory(page, *replay.History)
	}
}

func wholeFindings(page *Page, findings []api.Finding) {
	for _, f := range findings {
		page.Finding(f)
	}
}
