// Package kernellog follows the kernel's messages about storage.
package kernellog

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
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
		`^(?:EXT[234]-fs|XFS |BTRFS|JBD2|Aborting journal|rbd|libceph|ceph:|nfs:|NFS:|block nbd|Buffer I/O error|blk_update_request|print_req_error|[\w/ ]* error, dev |\S+: (?:writeback error|detected capacity change))`)
)

// Follower keeps the latest lines. It is not safe for concurrent use.
type Follower struct {
	booted  time.Time
	read    func(buffer []byte) (int, error)
	isQuiet func() bool
	tail    []byte

	log              facts.KernelLog
	health           facts.Health
	lastLine         []byte
	polled, lastRead time.Time
}

// NewFollower starts with all that the ring buffer holds.
func NewFollower(booted time.Time, procDir string) *Follower {
	f := newFollower(booted, readRing)
	f.isQuiet = func() bool { // This opens /proc/kmsg at the first call, so a follower that is switched off opens nothing.
		f.isQuiet = watchRing(procDir)
		return f.isQuiet()
	}
	return f
}

func newFollower(booted time.Time, read func([]byte) (int, error)) *Follower {
	return &Follower{booted: booted, read: read, isQuiet: func() bool { return false }, tail: make([]byte, tailSize)}
}

// Observe adds what has been logged since the last call.
func (f *Follower) Observe(now time.Time) facts.KernelLog {
	var text []byte
	var err error
	if !f.isQuiet() || !f.health.Working || now.Sub(f.lastRead) >= maxUnread {
		f.lastRead = now
		text, err = f.unseen()
	}
	f.health = f.health.After(err, now)
	var added []facts.KernelLine
	for line := range bytes.Lines(text) {
		f.lastLine = append(f.lastLine[:0], line...)
		if parsed, ok := f.parse(line, now); ok {
			added = append(added, parsed)
		}
	}
	if !f.polled.IsZero() { // Old lines that the first read leaves out do not count as dropped.
		f.log.Dropped += uint64(max(0, len(added)-maxLines))
	}
	if len(added) > 0 {
		lines := slices.Concat(f.log.Lines, added)
		f.log.Lines = lines[max(0, len(lines)-maxLines):]
	}
	if err == nil {
		f.polled = now
	}
	return f.log
}

func (f *Follower) unseen() ([]byte, error) {
	for buffer := f.tail; ; buffer = make([]byte, fullSize) {
		n, err := f.read(buffer)
		if err != nil {
			return nil, err
		}
		if i := bytes.LastIndex(buffer[:n], f.lastLine); i >= 0 && len(f.lastLine) > 0 {
			return buffer[i+len(f.lastLine) : n], nil
		}
		if len(buffer) == fullSize || n < tailSize/2 {
			if len(f.lastLine) > 0 {
				f.log.Overruns++
				f.lastLine = f.lastLine[:0]
			}
			return buffer[:n], nil
		}
	}
}

// parse reports false for a line that is not about storage, or that user space wrote. Only the kernel has the facility 0.
func (f *Follower) parse(line []byte, now time.Time) (facts.KernelLine, bool) {
	const levels = 8
	m := record.FindSubmatch(line)
	if m == nil || !storage.Match(m[3]) {
		return facts.KernelLine{}, false
	}
	priority, err := strconv.Atoi(string(m[1]))
	uptime, _ := time.ParseDuration(string(m[2]) + "s") // The uptime is absent when printk.time is off.
	at := f.booted.Add(uptime)
	if at.Before(f.polled) || at.After(now) { // The log's clock has drifted.
		at = now
	}
	return facts.KernelLine{Time: at, Text: quote.Clean(string(m[3]))}, err == nil && priority < levels
}
