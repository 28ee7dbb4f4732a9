package logfile

import (
	"bytes"
	"io"
)

const (
	// maxLine bounds a line. What lies beyond is dropped, and never taken for the start of another.
	maxLine = 64 << 10
	// markSize is enough of a log to tell it from what is written in its place.
	markSize = 256
)

// cursor is a place in a log. It splits what follows into lines.
type cursor struct {
	offset int64
	// mark holds the bytes just before offset.
	mark []byte
	// partial is a line whose end is still to be written.
	partial []byte
}

// isIn reports whether a file still has what was read. Its size cannot tell: it may have been truncated, and have grown again.
func (c *cursor) isIn(file io.ReaderAt) bool {
	found := make([]byte, len(c.mark))
	n, _ := file.ReadAt(found, c.offset-int64(len(found))) // A short read does not match.
	return bytes.Equal(found[:n], c.mark)
}

// readTo reports whether the file reached as far as size.
func (c *cursor) readTo(file io.ReaderAt, size int64, deliver func(string)) (whole bool, err error) {
	err = c.read(io.NewSectionReader(file, c.offset, size-c.offset), deliver)
	return c.offset == size, err
}

// read takes the bytes from offset on.
func (c *cursor) read(from io.Reader, deliver func(string)) error {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		c.advance(buffer[:n], deliver)
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (c *cursor) advance(data []byte, deliver func(string)) {
	c.offset += int64(len(data))
	c.mark = append(c.mark, data[max(0, len(data)-markSize):]...)
	c.mark = c.mark[max(0, len(c.mark)-markSize):]
	for len(data) > 0 {
		text, rest, ended := bytes.Cut(data, []byte("\n"))
		if len(c.partial) == 0 {
			// A writer without O_APPEND leaves a hole where the truncated part was.
			text = bytes.TrimLeft(text, "\x00")
		}
		c.partial = append(c.partial, text[:min(len(text), maxLine-len(c.partial))]...)
		if data = rest; ended {
			c.finish(deliver)
		}
	}
}

// finish delivers the line in hand. Like journald, it passes over an empty one.
func (c *cursor) finish(deliver func(string)) {
	if len(c.partial) > 0 {
		deliver(string(c.partial))
	}
	c.partial = c.partial[:0]
}
