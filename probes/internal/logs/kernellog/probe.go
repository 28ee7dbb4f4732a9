// Package kernellog follows the kernel's messages about storage.
package kernellog

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

const (
	// A read returns the newest records that fit. tailSize is tried first, and fullSize if more than that is new.
	tailSize = 16 << 10
	fullSize = 4 << 20
	maxLines = 2048
	// maxUnread is the longest pause between reads. An older kernel does not wake readers for every record.
	maxUnread = time.Minute
)

var (
	record  = regexp.MustCompile(`^<(\d+)>(?:\[ *(\d+\.\d+)\])?(?:\[ *[TC]\d+\])? ?(.*)`)
	storage = regexp.MustCompile(
		`^(?:EXT[234]-fs|XFS |BTRFS|JBD2|Aborting journal|rbd|libceph|ceph:|nfs:|NFS:|CIFS:? VFS|block nbd|Buffer I/O error|blk_update_request|print_req_error|[\w/ ]* error, dev |\S+: (?:writeback error|detected capacity change))`)
)

// Probe keeps the latest lines. It is not safe for concurrent use.
type Probe struct {
	probe.Passive
	booted  time.Time
	read    func(buffer []byte) (int, error)
	isQuiet func() bool
	tail    []byte

	log              facts.KernelLog
	health           facts.Health
	lastLine         []byte
	polled, lastRead time.Time
	// added counts the lines that have been kept.
	added int
}

// NewProbe starts with all that the ring buffer holds.
func NewProbe(env *probe.Env) *Probe {
	p := newFollower(env.Node.Booted, readRing)
	p.isQuiet = func() bool { // This opens /proc/kmsg at the first call, so a follower that is switched off opens nothing.
		p.isQuiet = watchRing(env.ProcDir())
		return p.isQuiet()
	}
	return p
}

func newFollower(booted time.Time, read func([]byte) (int, error)) *Probe {
	return &Probe{booted: booted, read: read, isQuiet: func() bool { return false }, tail: make([]byte, tailSize)}
}

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.KernelLogProbe }

// Observe fills in Kernel.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	snapshot.Kernel = p.poll(now)
	return p.health
}

// HasNews implements probes.Sampler. A line that is not about storage is none.
func (p *Probe) HasNews(now time.Time) bool {
	overruns, worked, added := p.log.Overruns, p.health.Working, p.added
	p.poll(now)
	return p.health.Working != worked || p.log.Overruns != overruns || p.added != added
}

// poll adds what has been logged since the last call.
func (p *Probe) poll(now time.Time) facts.KernelLog {
	var text []byte
	var err error
	if !p.isQuiet() || !p.health.Working || now.Sub(p.lastRead) >= maxUnread {
		p.lastRead = now
		text, err = p.unseen()
	}
	p.health = p.health.After(err, now)
	var added []facts.KernelLine
	for line := range bytes.Lines(text) {
		p.lastLine = append(p.lastLine[:0], line...)
		if parsed, ok := p.parse(line, now); ok {
			added = append(added, parsed)
		}
	}
	if !p.polled.IsZero() { // Old lines that the first read leaves out do not count as dropped.
		p.log.Dropped += uint64(max(0, len(added)-maxLines))
	}
	if p.added += len(added); len(added) > 0 {
		lines := slices.Concat(p.log.Lines, added)
		p.log.Lines = lines[max(0, len(lines)-maxLines):]
	}
	if err == nil {
		p.polled = now
	}
	return p.log
}

func (p *Probe) unseen() ([]byte, error) {
	for buffer := p.tail; ; buffer = make([]byte, fullSize) {
		n, err := p.read(buffer)
		if err != nil {
			return nil, err
		}
		if i := bytes.LastIndex(buffer[:n], p.lastLine); i >= 0 && len(p.lastLine) > 0 {
			return buffer[i+len(p.lastLine) : n], nil
		}
		if len(buffer) == fullSize || n < tailSize/2 {
			if len(p.lastLine) > 0 {
				p.log.Overruns++
				p.lastLine = p.lastLine[:0]
			}
			return buffer[:n], nil
		}
	}
}

// parse reports false for a line that is not about storage, or that user space wrote. Only the kernel has the facility 0.
func (p *Probe) parse(line []byte, now time.Time) (facts.KernelLine, bool) {
	const levels = 8
	m := record.FindSubmatch(line)
	if m == nil || !storage.Match(m[3]) {
		return facts.KernelLine{}, false
	}
	priority, err := strconv.Atoi(string(m[1]))
	uptime, _ := time.ParseDuration(string(m[2]) + "s") // The uptime is absent when printk.time is off.
	at := p.booted.Add(uptime)
	if at.Before(p.polled) || at.After(now) { // The log's clock has drifted.
		at = now
	}
	return facts.KernelLine{Time: at, Text: quote.Clean(string(m[3]))}, err == nil && priority < levels
}
