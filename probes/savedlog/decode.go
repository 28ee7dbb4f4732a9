package savedlog

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/flate"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// JournalFile is the error for an Input in journald's own format, which takes libsystemd to read.
type JournalFile struct {
	// Content is the whole file. Unpacked is true if the Input was compressed.
	Content  io.Reader
	Unpacked bool
}

func (*JournalFile) Error() string { return "it is a journal file" }

var unreadableFormats = map[string]string{"\x28\xb5\x2f\xfd": "zstdcat", "\xfd7zXZ\x00": "xzcat", "PK\x03\x04": "unzip -p"}

// decode returns the input as uncompressed UTF-8.
func decode(from io.Reader) (io.Reader, error) {
	const maxLayers = 3
	for layer := range maxLayers {
		in := bufio.NewReaderSize(from, 64<<10)
		magic, _ := in.Peek(8) // The next read gives any error again.
		is := func(start string) bool { return bytes.HasPrefix(magic, []byte(start)) }
		for start, tool := range unreadableFormats {
			if is(start) {
				return nil, fmt.Errorf("only gzip and bzip2 can be unpacked: use %s FILE | nodesleuth analyze", tool)
			}
		}
		switch {
		case is("\x1f\x8b"):
			unpacked, err := gzip.NewReader(in)
			if err != nil {
				return nil, fmt.Errorf("its gzip header is damaged: %w", err)
			}
			from = unpacked
		case is("BZh") && bytes.HasSuffix(magic, []byte("1AY&")):
			from = bzip2.NewReader(in)
		case is("LPKSHHRH"):
			return nil, &JournalFile{Content: in, Unpacked: layer > 0}
		default:
			// Without a byte order mark the bytes pass unchanged, because journalctl's export format has binary fields.
			return transform.NewReader(in, unicode.BOMOverride(transform.Nop)), nil
		}
	}
	return nil, errors.New("it is compressed over and over: unpack it first")
}

// isDamage reports whether a read failed because the input is corrupt or truncated.
func isDamage(err error) bool {
	return errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, gzip.ErrChecksum) || errors.Is(err, gzip.ErrHeader) ||
		errors.As(err, new(flate.CorruptInputError)) || errors.As(err, new(bzip2.StructuralError))
}
