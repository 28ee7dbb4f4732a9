package bundle

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// Contents is what goes in a bundle.
type Contents struct {
	// Manifest needs its Release and Source, and may have something LeftOut.
	Manifest api.BundleManifest
	// Look is nil if no one could look at the node. Reported then has the node's findings as the API shows them.
	Look     *Look
	Reported api.Node
	// History may be nil.
	History *api.HistoryReport
}

// Look is one pass over a node, and how it was made.
type Look struct {
	Pass   api.Pass
	Tuning diagnose.Tuning
	IsRoot bool
}

type member struct {
	name    string
	content []byte
}

// packer collects the members. It keeps the first error, so that its steps need no checks.
type packer struct {
	manifest api.BundleManifest
	members  []member
	err      error
}

// Write returns the .tar.gz, and its manifest, which says what had to be left out. It changes nothing that it is given.
func Write(c Contents) ([]byte, api.BundleManifest, error) {
	p := &packer{manifest: c.Manifest}
	p.manifest.LeftOut = append([]string{}, c.Manifest.LeftOut...)
	checked := api.Check{Node: c.Reported, Blind: true}
	if c.Look != nil {
		checked = c.Look.Pass.Check(c.Look.IsRoot)
	}
	p.manifest.Version, p.manifest.Node, p.manifest.Time = Version, checked.Node.Node, checked.Time.UTC()
	checked.Findings = findingsWithoutPodText(checked.Findings)
	p.addFindings(checked)
	if c.History != nil {
		p.addHistory(historyWithoutPodText(*c.History))
	}
	if c.Look != nil {
		s := sceneOf(c.Look.Pass, c.Look.IsRoot)
		p.addLog(logLines(s.Snapshot))
		p.add(rulesName, p.readable(rulesOf(c.Look.Tuning)))
		p.addFacts(s, c.Look.Pass.Diagnosis)
	}
	archive, err := p.pack()
	if err != nil {
		return nil, p.manifest, fmt.Errorf("cannot make the bundle: %w", err)
	}
	return archive, p.manifest, nil
}

func (p *packer) add(name string, content []byte) {
	p.members, p.manifest.Members = append(p.members, member{name, content}), append(p.manifest.Members, name)
}

// leaveOut notes that some of a member did not fit.
func (p *packer) leaveOut(count int, noun, which string) {
	if count > 0 {
		p.manifest.LeftOut = append(p.manifest.LeftOut, fmt.Sprintf("%s %s, for the size limit.", words.Count(count, noun), which))
	}
}

// readable gives redacted JSON that a person can read.
func (p *packer) readable(value any) []byte {
	content, err := json.MarshalIndent(value, "", " ")
	p.err = errors.Join(p.err, err)
	return append(quote.RedactJSON(content), '\n')
}

// addFindings keeps the first of each list, which for the findings are the root causes.
func (p *packer) addFindings(checked api.Check) {
	all := checked
	content := p.readable(checked)
	for len(content) > maxFindings && len(checked.Volumes)+len(checked.Pods)+len(checked.Findings) > 0 {
		if len(checked.Volumes)+len(checked.Pods) > 0 {
			checked.Volumes, checked.Pods = firstHalf(checked.Volumes), firstHalf(checked.Pods)
		} else {
			checked.Findings, checked.Blind = firstHalf(checked.Findings), true
		}
		content = p.readable(checked)
	}
	p.leaveOut(len(all.Volumes)+len(all.Pods)-len(checked.Volumes)-len(checked.Pods), "item", "in the lists of volumes and pods of "+findingsName)
	p.leaveOut(len(all.Findings)-len(checked.Findings), "finding", "at the end of "+findingsName)
	p.add(findingsName, content)
}

// addHistory drops Kubernetes' Events first, then the findings about single pods, and the oldest first within each.
func (p *packer) addHistory(h api.HistoryReport) {
	all := h
	ofPods := func(f api.PastFinding) int {
		if (diagnose.Finding{Owner: f.Owner}).PodsOnly() {
			return 1
		}
		return 0
	}
	kept := slices.SortedStableFunc(slices.Values(h.Findings), func(a, b api.PastFinding) int {
		if order := ofPods(a) - ofPods(b); order != 0 {
			return order
		}
		return b.LastSeen.Compare(a.LastSeen)
	})
	content := p.readable(h)
	for len(content) > maxHistory && len(h.Events)+len(h.Unverified)+len(kept) > 0 {
		if len(h.Events)+len(h.Unverified) > 0 {
			h.Events, h.Unverified = firstHalf(h.Events), firstHalf(h.Unverified)
		} else {
			kept = kept[:len(kept)*3/4]
			h.Findings = slices.Clone(kept)
			h.Sort()
		}
		content = p.readable(h)
	}
	p.leaveOut(len(all.Events)+len(all.Unverified)-len(h.Events)-len(h.Unverified), "Event", "of "+historyName)
	p.leaveOut(len(all.Findings)-len(h.Findings), "older finding", "of "+historyName)
	p.add(historyName, content)
}

func (p *packer) addLog(lines []string) {
	first, size := len(lines), 0
	for first > 0 && size+len(lines[first-1]) <= maxLog {
		first--
		size += len(lines[first])
	}
	p.leaveOut(first, "older line", "of "+logName)
	p.add(logName, []byte(strings.Join(lines[first:], "")))
}

// addFacts may change the scene's snapshot, which is a copy. If it is too large, the log's older errors go, those about pods with no finding first.
func (p *packer) addFacts(s scene, diagnosis diagnose.Diagnosis) {
	encode := func() []byte {
		content, err := json.Marshal(s)
		p.err = errors.Join(p.err, err)
		return content
	}
	isEvidence := func(series facts.Series) bool {
		return series.Pod == facts.PodRef{} || slices.ContainsFunc(diagnosis.Findings, func(f diagnose.Finding) bool {
			return slices.ContainsFunc(f.Pods, func(pod diagnose.AffectedPod) bool { return series.Pod.Matches(pod.PodRef) })
		})
	}
	log, all := &s.Snapshot.Log, len(s.Snapshot.Log.Series)
	content := encode()
	if len(content) > maxFacts {
		log.Series = slices.DeleteFunc(log.Series, func(series facts.Series) bool { return !isEvidence(series) })
		content = encode()
	}
	for len(content) > maxFacts && len(log.Series) > 0 {
		log.Series = log.Series[(len(log.Series)+1)/2:]
		content = encode()
	}
	if len(content) > maxFacts {
		p.manifest.LeftOut = append(p.manifest.LeftOut, "All of "+factsName+", for the size limit.")
		return
	}
	p.leaveOut(all-len(log.Series), "logged error", "of "+factsName)
	p.add(factsName, content)
}

func (p *packer) pack() ([]byte, error) {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipped)
	for _, m := range append([]member{{manifestName, p.readable(p.manifest)}}, p.members...) {
		// With USTAR, no extended header comes before the manifest's name.
		header := &tar.Header{Name: m.name, Size: int64(len(m.content)), Mode: 0o600, ModTime: p.manifest.Time.Truncate(time.Second), Format: tar.FormatUSTAR}
		if err := files.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := files.Write(m.content); err != nil {
			return nil, err
		}
	}
	err := errors.Join(p.err, files.Close(), zipped.Close())
	return archive.Bytes(), err
}

func firstHalf[T any](list []T) []T { return list[:len(list)/2] }
