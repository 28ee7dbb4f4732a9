package history

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/internal/episode"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// The file has one JSON object a line: a header, and then records. Each record has a checksum, so that damage costs only the lines that it touches.
// A field may be added within a version. Any other change needs a new one, and a file of it in testdata.
const (
	version = 1
	// maxFile is about twice the pools' room. The rest is for the findings that go on, and for maxPending.
	maxFile    = 2 << 20
	maxPending = 512 << 10
)

type header struct {
	Version int       `json:"version"`
	Node    string    `json:"node"`
	Began   time.Time `json:"began"`
	Written time.Time `json:"written"`
	// Stopped says that the agent wrote the file as it stopped.
	Stopped bool `json:"stopped,omitempty"`
	// Records shows a file that has been cut between two lines.
	Records int `json:"records"`
}

type checkedRecord struct {
	CRC32  uint32          `json:"crc32"`
	Record json.RawMessage `json:"record"`
}

// record has a Finding with its Pool, or one of the others.
type record struct {
	Finding *api.PastFinding `json:"finding,omitempty"`
	Pool    pool             `json:"pool,omitempty"`
	Gap     *api.HistoryGap  `json:"gap,omitempty"`
	Pending *episode.Saved   `json:"pending,omitempty"`
}

// contents is all that a file holds.
type contents struct {
	header  header
	entries []*entry
	gaps    []api.HistoryGap
	pending []episode.Saved
	// fault says why some of the file could not be read.
	fault string
}

func (e *entry) line() record { return record{Finding: &e.PastFinding, Pool: e.pool} }

// encodeLine is empty for a record with a time that JSON cannot hold.
func encodeLine(r record) []byte {
	content, err := json.Marshal(r)
	if err != nil {
		return nil
	}
	return fmt.Appendf(nil, `{"crc32":%d,"record":%s}`+"\n", crc32.ChecksumIEEE(content), content)
}

// encode leaves out the records that would make the file larger than maxFile, which are those of pods first.
func (c contents) encode() ([]byte, error) {
	const headerRoom = 1 << 10
	var body []byte
	c.header.Version, c.header.Records = version, 0
	add := func(r record, limit int) bool {
		line := encodeLine(r)
		fits := len(line) > 0 && len(body)+len(line) <= limit
		if fits {
			body = append(body, line...)
			c.header.Records++
		}
		return fits
	}
	for _, saved := range c.pending {
		if !add(record{Pending: &saved}, maxPending) {
			add(record{Pending: new(saved.WithoutPodWarnings())}, maxPending)
		}
	}
	for _, gap := range c.gaps {
		add(record{Gap: &gap}, maxFile)
	}
	leftOut := ledger{}
	for _, e := range slices.SortedStableFunc(slices.Values(c.entries), func(a, b *entry) int { return slices.Index(pools, a.pool) - slices.Index(pools, b.pool) }) {
		if !add(e.line(), maxFile-2*headerRoom) {
			leftOut.noteDropped(&entry{PastFinding: api.PastFinding{Finding: e.Finding, Ended: cmp.Or(e.Ended, e.LastSeen)}})
		}
	}
	for _, gap := range leftOut.gaps {
		add(record{Gap: &gap}, maxFile)
	}
	head, err := json.Marshal(c.header)
	return slices.Concat(head, []byte("\n"), body), err
}

// decode returns all that can be read of a file of the node's. An empty name stands for any node.
func decode(file []byte, node string) (c contents) {
	first, _, _ := bytes.Cut(file, []byte("\n"))
	if json.Unmarshal(first, &c.header) != nil || c.header.Version < 1 {
		c.header = header{}
	}
	intact := 0
	for line := range bytes.Lines(file) {
		if c.add(line) {
			intact++
		}
	}
	switch h := c.header; {
	case h.Version > version:
		// What a newer agent had yet to report may not mean the same here.
		c.pending, c.fault = nil, fmt.Sprintf("its file was of version %d, which is newer than this agent reads in full", h.Version)
	case h.Version == 0:
		c.fault = fmt.Sprintf("its file was damaged, and %s could be read", words.Count(intact, "record"))
	case intact != h.Records:
		c.fault = fmt.Sprintf("its file was damaged, and %d of %s could be read", intact, words.Count(h.Records, "record"))
	}
	if other := c.header.Node; other != "" && node != "" && other != node {
		return contents{fault: "its file was that of the node " + quote.Clean(other)}
	}
	return c
}

// add reports whether the line is a whole record.
func (c *contents) add(line []byte) bool {
	var checked checkedRecord
	var r record
	if json.Unmarshal(line, &checked) != nil || crc32.ChecksumIEEE(checked.Record) != checked.CRC32 || json.Unmarshal(checked.Record, &r) != nil {
		return false
	}
	switch {
	case r.Finding != nil:
		if !slices.Contains(pools, r.Pool) {
			r.Pool = podPool
		}
		c.entries = append(c.entries, &entry{PastFinding: *r.Finding, pool: r.Pool, size: len(line)})
	case r.Gap != nil:
		// No agent was blind while none ran.
		r.Gap.Until = cmp.Or(r.Gap.Until, c.header.Written, r.Gap.Since)
		c.gaps = append(c.gaps, *r.Gap)
	case r.Pending != nil:
		c.pending = append(c.pending, *r.Pending)
	}
	return true
}
