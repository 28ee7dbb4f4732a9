package journal

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"io"
)

// A batch travels as a line of JSON, and then each of its lines as a fixed head and the text.
// With gob, the lines would take twice the garbage.
const (
	streamBuffer = 64 << 10
	// A head has the time, the text's length, and whether it was cut.
	headSize = 8 + 4 + 1
)

type envelope struct {
	Batch batch
	Lines int
}

func writeBatch(to *bufio.Writer, b batch) error {
	if err := json.NewEncoder(to).Encode(envelope{b, len(b.Lines)}); err != nil {
		return err
	}
	for _, l := range b.Lines {
		var cut byte
		if l.Cut {
			cut = 1
		}
		head := binary.NativeEndian.AppendUint64(to.AvailableBuffer(), l.Micros)
		_, _ = to.Write(append(binary.NativeEndian.AppendUint32(head, uint32(len(l.Text))), cut)) // Flush has the error.
		_, _ = to.WriteString(l.Text)
	}
	return to.Flush()
}

// readBatch gives a whole batch or none.
func readBatch(from *bufio.Reader) (batch, error) {
	encoded, err := from.ReadBytes('\n')
	if err != nil {
		return batch{}, err
	}
	var e envelope
	if err := json.Unmarshal(encoded, &e); err != nil {
		return batch{}, err
	}
	e.Batch.Lines = make([]line, e.Lines)
	for i := range e.Batch.Lines {
		head, err := take(from, headSize)
		if err != nil {
			return batch{}, err
		}
		l := line{Micros: binary.NativeEndian.Uint64(head), Cut: head[headSize-1] != 0}
		text, err := take(from, int(binary.NativeEndian.Uint32(head[8:])))
		if err != nil {
			return batch{}, err
		}
		l.Text = string(text)
		e.Batch.Lines[i] = l
	}
	return e.Batch, nil
}

// take returns bytes that are good until the next read.
func take(from *bufio.Reader, size int) ([]byte, error) {
	if size > from.Size() {
		whole := make([]byte, size)
		_, err := io.ReadFull(from, whole)
		return whole, err
	}
	buffered, err := from.Peek(size)
	if err == nil {
		_, err = from.Discard(size)
	}
	return buffered, err
}
