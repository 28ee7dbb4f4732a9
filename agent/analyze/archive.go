package analyze

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"cmp"
	"compress/bzip2"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// bundleManifest is the first member of what nodesleuth bundle writes.
const bundleManifest = "nodesleuth-bundle.json"

// maxWindow bounds zstd's memory, as the zstd command does.
const maxWindow = 128 << 20

// read goes by the input's first bytes, and never by its name.
func (w *walker) read(in input) error {
	const tarMagic = 257
	content := bufio.NewReaderSize(in.Reader, 32<<10)
	start, _ := content.Peek(512) // The next read gives any error again.
	in.Reader = content
	is := func(offset int, magic string) bool {
		return len(start) > offset && strings.HasPrefix(string(start[offset:]), magic)
	}
	var format string
	var unpack func(input) error
	switch {
	case is(0, "\x1f\x8b"):
		format, unpack = "gzip", w.readGzip
	case is(0, "BZh") && is(4, "1AY&"):
		format, unpack = "bzip2", func(in input) error { return w.readUnpacked(in, bzip2.NewReader(in)) }
	case is(0, "\xfd7zXZ\x00"):
		format, unpack = "xz", w.readXZ
	case is(0, "\x28\xb5\x2f\xfd"):
		format, unpack = "zstd", w.readZstd
	case is(tarMagic, "ustar\x00"), is(tarMagic, "ustar  \x00"):
		format, unpack = "tar", w.readTar
	case is(0, "PK\x03\x04"), is(0, "PK\x05\x06"):
		format, unpack = "zip", w.readZip
	case is(0, "7z\xbc\xaf\x27\x1c"), is(0, "Rar!\x1a\x07"), is(0, "\x04\x22\x4d\x18"):
		return errors.New("7z, RAR and LZ4 cannot be unpacked: unpack it first, and give the directory")
	case is(0, "LPKSHHRH"):
		return w.readJournal(in)
	default:
		return w.readText(in)
	}
	if in.depth++; !w.budget.allowsDepth(in.depth) {
		return w.fatal()
	}
	if err := unpack(in); err != nil {
		return fmt.Errorf("it cannot be read as %s: %w", format, err)
	}
	return nil
}

func (w *walker) readUnpacked(in input, content io.Reader) error {
	in.Reader, in.file = w.budget.unpacked(w.ctx, content), nil
	return w.read(in)
}

func (w *walker) readGzip(in input) error {
	content, err := gzip.NewReader(in.Reader)
	if err != nil {
		return err
	}
	return w.readUnpacked(in, content)
}

func (w *walker) readXZ(in input) error {
	content, err := xz.NewReader(in.Reader)
	if err != nil {
		return err
	}
	return w.readUnpacked(in, content)
}

func (w *walker) readZstd(in input) error {
	content, err := zstd.NewReader(in.Reader, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderLowmem(true))
	if err != nil {
		return err
	}
	defer content.Close()
	return w.readUnpacked(in, content)
}

func (w *walker) readTar(archive input) error {
	// The library gives a plain EOF for an archive that is cut between two members. A whole one ends in a block of zeros.
	const block = 512
	var zeros int
	members := tar.NewReader(readerFunc(func(buffer []byte) (int, error) {
		n, err := archive.Read(buffer)
		if rest := len(bytes.TrimRight(buffer[:n], "\x00")); rest > 0 {
			zeros = -rest
		}
		zeros += n
		return n, err
	}))
	for count := 0; ; count++ {
		header, err := members.Next()
		if errors.Is(err, io.EOF) && zeros < block {
			err = io.ErrUnexpectedEOF
		}
		switch {
		case errors.Is(err, io.EOF):
			// The checksum of any compression comes after the archive's end.
			if _, err = io.Copy(io.Discard, archive); err == nil {
				return nil
			}
			fallthrough
		case err != nil && !errors.Is(err, tar.ErrInsecurePath):
			if count == 0 {
				return err
			}
			w.miss(archive.Name, fmt.Sprintf("it is damaged or cut short (%v), and was read only up to there", err))
			return nil
		}
		if w.budget.addMember(uint64(max(header.Size, 0))); w.fatal() != nil {
			return w.fatal()
		}
		in := archive.member(header.Name, header.ModTime)
		if !header.FileInfo().Mode().IsRegular() || header.Size == 0 {
			continue
		}
		if count == 0 && header.Name == bundleManifest {
			w.miss(archive.Name, "it is a bundle of nodesleuth's, which is replayed only when it is given by itself")
			return nil
		}
		if err := w.refuseBundle(in); err != nil {
			return err
		}
		// The holes of a sparse file take no room in the archive.
		if in.Reader = members; header.Typeflag == tar.TypeGNUSparse || slices.ContainsFunc(slices.Collect(maps.Keys(header.PAXRecords)), isSparseRecord) {
			in.Reader = w.budget.unpacked(w.ctx, members)
		}
		if err := w.readMember(in, func() error { return w.read(in) }); err != nil {
			return err
		}
	}
}

func isSparseRecord(key string) bool { return strings.HasPrefix(key, "GNU.sparse.") }

func (w *walker) readZip(archive input) error {
	return withFile(archive, func(file *os.File) error {
		info, err := file.Stat()
		if err != nil {
			return err
		}
		if archive.file != nil { // It is not read through the meter.
			w.budget.in += info.Size()
		}
		index, err := zip.NewReader(file, info.Size())
		if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
			return err
		}
		for _, member := range index.File {
			w.budget.addMember(member.UncompressedSize64)
		}
		members := slices.SortedStableFunc(slices.Values(index.File), func(a, b *zip.File) int { return oldestFirst(a.Name, b.Name) })
		for _, member := range members {
			in := archive.member(member.Name, member.Modified)
			if err := cmp.Or(w.fatal(), w.refuseBundle(in)); err != nil {
				return err
			}
			if member.Mode().IsRegular() && member.UncompressedSize64 > 0 {
				_ = w.readMember(in, func() error { return w.readZipMember(in, member) }) // The error is w.fatal.
			}
		}
		return w.fatal()
	})
}

func (w *walker) readZipMember(in input, member *zip.File) error {
	const encrypted = 1
	if member.Flags&encrypted != 0 {
		return errors.New("it is encrypted: unpack the archive first, and give the directory")
	}
	content, err := member.Open()
	if err != nil {
		return fmt.Errorf("%w: unpack the archive first, and give the directory", err)
	}
	defer func() { _ = content.Close() }()
	return w.readUnpacked(in, content)
}

// refuseBundle ends the run at the manifest of a bundle that has been unpacked. Read as logs, its other files would give wrong findings.
func (w *walker) refuseBundle(member input) error {
	if path.Base(member.Name) != bundleManifest {
		return nil
	}
	w.budget.exceeded = fmt.Errorf("%s is a bundle of nodesleuth's, which is replayed only when its directory or its own .tar.gz is given by itself", quote.Escape(path.Dir(member.Name)))
	return w.fatal()
}
