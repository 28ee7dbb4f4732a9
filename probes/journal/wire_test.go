package journal

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"
)

func TestABatchArrivesWholeOrNotAtAll(t *testing.T) {
	sent := batch{
		Lines: []line{{1, "a\n\x00\xff", true}, {2, "", false}, {1 << 60, strings.Repeat("longer than the buffer ", 9), false}},
		End:   position{"cursor", 1 << 60, 2}, Suppressed: 3, CaughtUp: true,
	}
	var stream bytes.Buffer
	if err := writeBatch(bufio.NewWriterSize(&stream, 16), sent); err != nil {
		t.Fatal(err)
	}
	for size := range stream.Len() + 1 {
		got, err := readBatch(bufio.NewReaderSize(bytes.NewReader(stream.Bytes()[:size]), 16))
		if size == stream.Len() && (err != nil || !reflect.DeepEqual(got, sent)) {
			t.Errorf("got %+v, %v", got, err)
		}
		if size < stream.Len() && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("of %d bytes, got %+v, %v", size, got, err)
		}
	}
}
