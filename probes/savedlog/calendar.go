package savedlog

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Every time zone in use is a whole number of zoneSteps from UTC.
const zoneStep = 15 * time.Minute

// calendar supplies the years and zones that an input's lines leave out.
type calendar struct {
	saved time.Time
	zone  *time.Location
	// year and month are those of the last line. Before the first line they come from a full date in the input, or are 0.
	year  int
	month time.Month
	// skew is how far the clock of the prefixes is behind the kubelet's, as when journalctl ran in another zone.
	skew time.Duration
	last time.Time

	knowsZone bool
	// guessedYear is 0 unless a year had to be guessed.
	guessedYear                      int
	guessedZone, usedAges, isUndated bool
}

var (
	// The kubelet writes its own time in full in a failed operation, and logrus does in k3s and k0s.
	fullTime = regexp.MustCompile(`(?:permitted until |time=\\?")(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d[.\d]*(?:Z| ?[+-]\d\d:?\d\d))`)
	anyDate  = regexp.MustCompile(`end at \w+ (20\d\d-\d\d-\d\d)|\((\d\d-[A-Z][a-z]{2}-20\d\d) `)
)

// newCalendar searches the start of the input for a full date.
func newCalendar(options Options, saved time.Time, head string) calendar {
	c := calendar{saved: saved, zone: time.UTC}
	if m := findIn(head, fullTime, "permitted until ", `time=`); m != nil {
		local := parseStamp(m[1][:len("2006-01-02T15:04:05")]).at
		c.year, c.month = local.Year(), local.Month()
		c.zone, c.knowsZone = time.FixedZone("", int(local.Sub(parseStamp(m[1]).at).Round(zoneStep).Seconds())), true
	} else if m := findIn(head, anyDate, "end at ", "(total time"); m != nil {
		for i, layout := range []string{time.DateOnly, "02-Jan-2006"} {
			if day, err := time.Parse(layout, m[1+i]); err == nil {
				c.saved = day.AddDate(0, 0, 1)
			}
		}
	}
	if options.Zone != nil {
		c.zone, c.knowsZone = options.Zone, true
	}
	if options.Year != 0 {
		c.year, c.month = options.Year, 0
	}
	return c
}

// findIn tries the pattern only near the first occurrence of each marker, which is much quicker than on all of head.
func findIn(head string, pattern *regexp.Regexp, markers ...string) []string {
	for _, marker := range markers {
		if i := strings.Index(head, marker); i >= 0 {
			if m := pattern.FindStringSubmatch(head[max(0, i-40):min(len(head), i+300)]); m != nil {
				return m
			}
		}
	}
	return nil
}

var nodeName = regexp.MustCompile(`(?:kube-node-lease/leases/|system:node:|register node\\?" node=\\?")([a-z0-9](?:[a-z0-9.-]*[a-z0-9])?)[\\"?]`)

// nodeNamedIn returns the name by which the kubelet calls its node, if the start of the log has it.
func nodeNamedIn(head string) string {
	if m := findIn(head, nodeName, "kube-node-lease/leases/", "register node", "system:node:"); m != nil {
		return strings.Clone(m[1])
	}
	return ""
}

// timeOf returns a line's time from the stamps of its prefix and its header. Without either, it returns that of the line before.
func (c *calendar) timeOf(prefix, header stamp) time.Time {
	switch {
	case prefix.form == exact:
		c.last = prefix.at
	case header.form == yearless:
		if prefix.form >= yearless {
			if prefix.form == zoneless {
				c.year, c.month = prefix.at.Year(), prefix.at.Month()
			}
			c.skew = (header.at.Sub(prefix.at) % (24 * time.Hour)).Round(zoneStep)
			if prefix.form == zoneless {
				c.skew = header.at.AddDate(c.year-leapYear, 0, 0).Sub(prefix.at).Round(zoneStep) % (24 * time.Hour)
			}
		}
		c.last = c.date(header.at, c.yearOf(header.at))
	case prefix.form == yearless:
		c.last = c.date(prefix.at, c.yearOf(prefix.at)).Add(c.skew)
	case prefix.form == zoneless:
		c.last = c.date(prefix.at, prefix.at.Year()).Add(c.skew)
	case prefix.form == uptime:
		c.last = prefix.at
	}
	c.isUndated = c.isUndated || (prefix.form < yearless && header.form == noStamp && !facts.IsDated(c.last))
	return c.last
}

func (c *calendar) date(local time.Time, year int) time.Time {
	c.guessedZone = !c.knowsZone
	_, month, day := local.Date()
	hour, minute, second := local.Clock()
	return time.Date(year, month, day, hour, minute, second, local.Nanosecond(), c.zone).UTC()
}

// yearOf picks the year that puts a line closest to the one before it. For the first line, it picks the last year that is before the input was saved.
func (c *calendar) yearOf(local time.Time) int {
	month := local.Month()
	switch {
	case c.year == 0:
		if c.year = c.saved.Year(); c.date(local, c.year).After(c.saved.Add(24 * time.Hour)) {
			c.year--
		}
		c.guessedYear = c.year
	case c.month == 0:
	case month-c.month > 6:
		c.year--
	case month-c.month < -6:
		c.year++
	}
	c.month = month
	return c.year
}

// ago returns the time of an Event that has this age.
func (c *calendar) ago(age time.Duration) time.Time {
	c.usedAges = true
	return c.saved.Add(-age).UTC()
}

func (c *calendar) guesses() (sentences []string) {
	switch {
	case c.guessedYear != 0 && c.guessedZone:
		sentences = append(sentences, fmt.Sprintf("its times have no year or zone, so %d and UTC are guesses: --year and --zone set them", c.guessedYear))
	case c.guessedYear != 0:
		sentences = append(sentences, fmt.Sprintf("its times have no year, so %d is a guess: --year sets it", c.guessedYear))
	case c.guessedZone:
		sentences = append(sentences, "its times have no zone, so UTC is a guess: --zone sets it")
	}
	if c.usedAges {
		sentences = append(sentences, "its Events have only ages, which are counted back from "+c.saved.UTC().Format(time.RFC3339))
	}
	if c.isUndated {
		sentences = append(sentences, "some of its lines have no date: journalctl and dmesg -T give one")
	}
	return sentences
}
