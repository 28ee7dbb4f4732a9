package kubeletlog

import (
	"math"
	"strconv"
	"strings"
	"time"
)

// Every time zone in use is a whole number of zoneSteps from UTC, and at most maxZone.
const (
	zoneStep = 15 * time.Minute
	maxZone  = 14 * time.Hour
)

// Clock is the time that a line gives for itself. A text header has neither year nor zone.
type Clock struct {
	reading time.Time
	// absolute is true if reading is an instant, as in JSON. Otherwise reading is a local time in the year 0.
	absolute bool
}

// ClockOf reads the time of a line that starts a message, in any Layout.
func ClockOf(line string) (Clock, bool) {
	if inner, ok := unwrap(line); ok {
		line = inner.text
	}
	head, ok := readHeader(line)
	return head.clock, ok && !head.clock.reading.IsZero()
}

// Zone returns the writer's offset from UTC, given that the line was written within minutes of near. It returns 0 if no zone fits.
func (c Clock) Zone(near time.Time) time.Duration { return c.zoneOf(c.In(0, near), near) }

func (c Clock) zoneOf(inUTC, near time.Time) time.Duration {
	if zone := inUTC.Sub(near).Round(zoneStep); zone.Abs() <= maxZone && !c.absolute {
		return zone
	}
	return 0
}

// In returns the instant for a writer at that offset from UTC. It picks the year that is closest to near.
func (c Clock) In(zone time.Duration, near time.Time) time.Time {
	if c.absolute {
		return c.reading
	}
	year, month, _ := near.UTC().Date()
	switch months := c.reading.Month() - month; {
	case months > 6:
		year--
	case months < -6:
		year++
	}
	return c.reading.AddDate(year, 0, 0).Add(-zone)
}

// origin is the process and the time that a message's header names.
type origin struct {
	// pid is empty in JSON.
	pid   string
	clock Clock
}

func readHeader(line string) (origin, bool) { return new(headerReader).read(line) }

// headerReader parses each second once, since a busy log has thousands of lines in one.
type headerReader struct {
	second string
	start  time.Time
}

func (r *headerReader) read(line string) (origin, bool) {
	if isJSON(line) {
		return origin{clock: jsonClock(line)}, true
	}
	if _, ok := cutHeader(line); !ok {
		return origin{}, false
	}
	pid, _, _ := strings.Cut(strings.TrimLeft(line[1+len(headerShape):], " "), " ")
	second, fraction, _ := strings.Cut(line[1:len(headerShape)], ".")
	if second != r.second {
		// An impossible date gives the zero time, which is too far from any real one to be believed.
		r.second = strings.Clone(second)
		r.start, _ = time.Parse("0102 15:04:05", second)
	}
	if r.start.IsZero() {
		return origin{pid: pid}, true
	}
	micros, _ := strconv.Atoi(fraction) // The header's shape has only digits there.
	return origin{pid: pid, clock: Clock{reading: r.start.Add(time.Duration(micros) * time.Microsecond)}}, true
}

// written returns the header's time, with the year and the zone taken from when the line was received.
func (h origin) written(received time.Time) time.Time {
	inUTC := h.clock.In(0, received)
	return inUTC.Add(-h.clock.zoneOf(inUTC, received))
}

func jsonClock(line string) Clock {
	number, _, _ := strings.Cut(line[len(jsonStart):], ",")
	millis, err := strconv.ParseFloat(number, 64)
	if err != nil || !(millis > 0 && millis < math.MaxInt64/1e6) {
		return Clock{absolute: true}
	}
	return Clock{reading: time.UnixMicro(int64(millis * 1e3)), absolute: true}
}

// sourceOf returns the name of the Go file that logged a message, or "" if the message has none.
func sourceOf(message string) string {
	var place string
	if isJSON(message) {
		_, place, _ = strings.Cut(message, `"caller":"`)
	} else if _, ok := cutHeader(message); ok {
		place = message[1+len(headerShape):]
	}
	place, _, _ = strings.Cut(place, ":")
	return place[strings.LastIndexAny(place, " /")+1:]
}
