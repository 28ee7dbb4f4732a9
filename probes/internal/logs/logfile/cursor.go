package logfile

import (
	"bytes"
	"io"
)

const (
	// maxLine bounds a line. The rest of a longer line is dropped, and is never read as the start of another.
	maxLine = 64 << 10
	// markSize is how many bytes it takes to tell a log from one that has replaced it.
	markSize = 256
)

// cursor is a position in a log. It splits what follows into lines.
type cursor struct {
	offset int64
	// mark holds the bytes just before offset.
	mark []byte
	// partial is a line whose end is still to be written.
	partial []byte
}

// isIn reports whether the file still has what was read. Its size does not show that, since a truncated file can grow again.
func (c *cursor) isIn(file io.ReaderAt) bool {
	found := make([]byte, len(c.mark))
	n, _ := file.ReadAt(found, c.offset-int64(len(found))) // A short read does not match.
	return bytes.Equal(found[:n], c.mark)
}

// readTo reads from offset up to size, and reports whether the file was that long.
func (c *cursor) readTo(file io.ReaderAt, size int64, deliver func(string)) (whole bool, err error) {
	err = c.read(io.NewSectionReader(file, c.offset, size-c.offset), deliver)
	return c.offset == size, err
}

// read delivers the lines of a reader that starts at offset.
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

// finish delivers the partial line. Like journald, it skips an empty one.
func (c *cursor) finish(deliver func(string)) {
	if len(c.partial) > 0 {
		deliver(string(c.partial))
	}
	c.partial = c.partial[:0]
}
