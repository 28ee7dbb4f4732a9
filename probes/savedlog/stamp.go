package savedlog

import (
	"strconv"
	"strings"
	"time"
)

// stamp is a time as a line gives it, which may be incomplete.
type stamp struct {
	form stampForm
	// at is the local time as if it were UTC, unless the form is exact. A time without a year is in leapYear, and an uptime is added to the zero time.
	at time.Time
}

type stampForm int

const (
	noStamp stampForm = iota
	uptime
	yearless
	zoneless
	exact
)

const (
	leapYear = 2000
	weekdays = "Mon Tue Wed Thu Fri Sat Sun "
	// klogClock is where the clock is in "Lmmdd hh:mm:ss".
	klogClock = 6
)

func isDigit(b byte) bool { return '0' <= b && b <= '9' }

// fits reports whether text starts in that shape, where 0 stands for any digit.
func fits(text, shape string) bool {
	if len(text) < len(shape) {
		return false
	}
	for i := range len(shape) {
		if text[i] != shape[i] && (shape[i] != '0' || !isDigit(text[i])) {
			return false
		}
	}
	return true
}

func isClock(text string) bool { return fits(text, "00:00:00") }

func isKlog(text string) bool {
	return text != "" && (text[0] == 'I' || text[0] == 'E' || text[0] == 'W' || text[0] == 'F') && fits(text[1:], "0000 00:00:00")
}

// number converts digits that have been checked.
func number(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}

func cutDigits(text string) (digits, rest string) {
	i := 0
	for i < len(text) && isDigit(text[i]) {
		i++
	}
	return text[:i], text[i:]
}

// cutClock reads the "hh:mm:ss" that text starts with, and any fraction, as a time on that day. An impossible clock reads as midnight.
func cutClock(text string, year, month, day int) (time.Time, string) {
	rest := text[len(time.TimeOnly):]
	if fits(rest, ".0") || fits(rest, ",0") {
		_, rest = cutDigits(rest[1:])
	}
	clock, _ := time.Parse(time.TimeOnly, text[:len(text)-len(rest)])
	hour, minute, second := clock.Clock()
	return time.Date(year, time.Month(month), day, hour, minute, second, clock.Nanosecond(), time.UTC), rest
}

func monthNamed(word string) int {
	if date, err := time.Parse("Jan", word[:min(len(word), 3)]); err == nil {
		return int(date.Month())
	}
	if digits, rest := cutDigits(word); rest == "月" && len(digits) <= 2 {
		return number(digits)
	}
	return 0
}

// stampAround reads the date around the "hh:mm:ss" at the index clock, and returns its bounds.
// If the month is in an unknown language, it returns the bounds and no stamp.
func stampAround(text string, clock int) (start, end int, at stamp) {
	if start = clock - len("2006-01-02T"); start >= 0 && (fits(text[start:], "0000-00-00") || fits(text[start:], "0000/00/00")) {
		local, rest := cutClock(text[clock:], number(text[start:start+4]), number(text[start+5:start+7]), number(text[start+8:start+10]))
		at, rest = cutZone(local, rest)
		if start >= 4 && strings.Contains(weekdays, text[start-4:start]) && text[start-1] == ' ' {
			start -= 4
			if at.form == zoneless { // A zone's abbreviation is ambiguous, so it is skipped.
				_, rest, _ = strings.Cut(strings.TrimPrefix(rest, " "), " ")
			}
		} else if start > 0 && text[start-1] == '[' && strings.HasPrefix(rest, "]") {
			start, rest = start-1, strings.TrimPrefix(rest[1:], ":")
		}
		return start, len(text) - len(rest), at
	}
	before := strings.TrimRight(text[:clock], " ")
	day := before[strings.LastIndexByte(before, ' ')+1:]
	if digits, rest := cutDigits(day); rest != "" || digits == "" || len(day) > 2 || len(day) == len(before) {
		return 0, 0, stamp{}
	}
	before = strings.TrimRight(before[:len(before)-len(day)], " ")
	start = strings.LastIndexAny(before, " :->\"'`[") + 1
	month := monthNamed(before[start:])
	local, rest := cutClock(text[clock:], leapYear, month, number(day))
	if month != 0 {
		at = stamp{yearless, local}
	}
	if open := strings.LastIndexByte(text[max(0, start-8):start], '['); open >= 0 && fits(rest, " 0000]") { // dmesg -T
		if start = max(0, start-8) + open; month != 0 {
			at = stamp{zoneless, local.AddDate(number(rest[1:5])-leapYear, 0, 0)}
		}
		rest = rest[len(" 2006]"):]
	}
	return start, len(text) - len(rest), at
}

func cutZone(local time.Time, text string) (stamp, string) {
	rest := strings.TrimPrefix(text, " ")
	for _, utc := range []string{"Z", "UTC", "GMT"} {
		if after, ok := strings.CutPrefix(rest, utc); ok && (after == "" || has(` "],`, after[0])) {
			return stamp{exact, local}, after
		}
	}
	if fits(rest, "+00") || fits(rest, "-00") {
		for _, layout := range []string{"-07:00", "-0700", "-07"} {
			if zoned, err := time.Parse(layout, rest[:min(len(rest), len(layout))]); err == nil {
				_, offset := zoned.Zone()
				return stamp{exact, local.Add(-time.Duration(offset) * time.Second)}, rest[len(layout):]
			}
		}
	}
	return stamp{zoneless, local}, text
}

// cutUptime reads "[  12.345678]", with or without a delta in it, and the "[  +0.1]" and "[Jan 2 15:04]" of dmesg -H, which give no stamp.
func cutUptime(text string) (stamp, string, bool) {
	end := strings.IndexByte(text[:min(len(text), 48)], ']')
	if end < 0 || text[0] != '[' {
		return stamp{}, text, false
	}
	inside := strings.TrimLeft(text[1:end], " ")
	seconds, rest := cutDigits(strings.TrimPrefix(inside, "+"))
	switch {
	case seconds != "" && len(seconds) < 10 && fits(rest, ".000000"):
		number, _, _ := strings.Cut(inside, " ")
		if since, err := time.ParseDuration(number + "s"); err == nil && inside[0] != '+' {
			return stamp{uptime, time.Time{}.Add(since)}, text[end+1:], true
		}
	case len(inside) == len("Jan02 15:04") && monthNamed(inside) != 0 && fits(inside[4:], "0 00:00"):
	default:
		return stamp{}, text, false
	}
	return stamp{}, text[end+1:], true
}

// epochStamp reads a Unix time in seconds, or down to nanoseconds. The size of the number shows the unit.
func epochStamp(text string) stamp {
	value, err := strconv.ParseFloat(text, 64)
	for _, micros := range []float64{value, value * 1e3, value * 1e6, value / 1e3} {
		if err == nil && micros >= 1e15 && micros < 1e16 {
			return stamp{exact, time.UnixMicro(int64(micros)).UTC()}
		}
	}
	return stamp{}
}

func parseStamp(text string) stamp {
	if clock := len("2006-01-02T"); len(text) > clock && isClock(text[clock:]) {
		_, _, at := stampAround(text, clock)
		return at
	}
	return epochStamp(text)
}
