package bundle

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/api"
)

// Bundle is one that has been read whole.
type Bundle struct {
	Manifest api.BundleManifest
	members  map[string][]byte
}

var errTooLarge = fmt.Errorf("it unpacks to more than %d MiB, which is the limit for a bundle", MaxSize>>20)

// Recognise reports whether a stream starts as a bundle does. It returns a reader of the whole stream.
func Recognise(r io.Reader) (whole io.Reader, isBundle bool) {
	const maxStart = 64 << 10
	var start bytes.Buffer
	name := make([]byte, len("./"+manifestName+"\x00"))
	unpacked, err := unzip(io.TeeReader(io.LimitReader(r, maxStart), &start))
	if err == nil {
		_, _ = io.ReadFull(unpacked, name) // What is too short has another name.
	}
	return io.MultiReader(&start, r), strings.HasPrefix(strings.TrimPrefix(string(name), "./"), manifestName+"\x00")
}

// unzip also takes a plain tar file, as a browser may make of a download.
func unzip(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(r)
	if magic, _ := buffered.Peek(2); string(magic) != "\x1f\x8b" {
		return buffered, nil
	}
	zipped, err := gzip.NewReader(buffered)
	if err != nil {
		return nil, err
	}
	zipped.Multistream(false)
	return zipped, nil
}

// Read reads a bundle to its checksum, and no more than MaxSize of it. Its errors complete "FILE: ...".
func Read(r io.Reader) (*Bundle, error) {
	unpacked, err := unzip(r)
	if err != nil {
		return nil, damaged(err)
	}
	limited := &io.LimitedReader{R: unpacked, N: MaxSize + 1}
	b := &Bundle{members: map[string][]byte{}}
	if err = b.untar(tar.NewReader(limited)); err == nil {
		if _, err = io.Copy(io.Discard, limited); err != nil {
			err = damaged(err)
		}
	}
	if limited.N == 0 {
		err = errTooLarge
	}
	if err == nil {
		err = b.checkMembers()
	}
	return b, err
}

func (b *Bundle) untar(files *tar.Reader) error {
	for left := int64(MaxSize); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return damaged(err)
		}
		if left -= header.Size; left < 0 {
			return errTooLarge
		}
		name := path.Clean(header.Name)
		if b.members[name], err = io.ReadAll(files); err != nil {
			return damaged(err)
		}
		// A newer bundle may have other limits, so its version is checked before the rest is read.
		if name == manifestName {
			if err := b.readManifest(); err != nil {
				return err
			}
		}
	}
}

// ManifestOf reads only the first member, of a bundle of any version. It is for a program that passes an agent's bundle on.
func ManifestOf(r io.Reader) (manifest api.BundleManifest, err error) {
	unpacked, err := unzip(r)
	if err == nil {
		files := tar.NewReader(io.LimitReader(unpacked, MaxSize))
		if _, err = files.Next(); err == nil {
			err = json.NewDecoder(files).Decode(&manifest)
		}
	}
	if err != nil {
		return manifest, fmt.Errorf("the agent's bundle cannot be read: %w", err)
	}
	return manifest, nil
}

// IsUnpacked reports whether a directory holds a bundle's members.
func IsUnpacked(dir fs.FS) bool {
	_, err := fs.Stat(dir, manifestName)
	return err == nil
}

// ReadUnpacked is Read for such a directory.
func ReadUnpacked(dir fs.FS) (*Bundle, error) {
	b, left := &Bundle{members: map[string][]byte{}}, int64(MaxSize)
	for _, name := range []string{manifestName, findingsName, historyName, logName, rulesName, factsName} {
		info, err := fs.Stat(dir, name)
		if errors.Is(err, fs.ErrNotExist) || (err == nil && !info.Mode().IsRegular()) {
			continue
		} else if err != nil {
			return nil, err
		}
		if left -= info.Size(); left < 0 {
			return nil, errTooLarge
		}
		if b.members[name], err = fs.ReadFile(dir, name); err == nil && name == manifestName {
			err = b.readManifest()
		}
		if err != nil {
			return nil, err
		}
	}
	return b, b.checkMembers()
}

func (b *Bundle) readManifest() error {
	if err := b.decode(manifestName, &b.Manifest); err != nil {
		return err
	}
	switch {
	case b.Manifest.Version > Version:
		return fmt.Errorf("the bundle is of version %d, and this nodesleuth reads none past %d; use a newer nodesleuth", b.Manifest.Version, Version)
	case b.Manifest.Version < 1:
		return damaged(errors.New(manifestName + " has no version"))
	}
	return nil
}

// checkMembers finds a plain tar file that was cut between two members.
func (b *Bundle) checkMembers() error {
	for _, name := range []string{manifestName, findingsName, historyName, rulesName, factsName} {
		isListed := name == manifestName || name == findingsName || slices.Contains(b.Manifest.Members, name)
		if _, ok := b.members[name]; isListed && !ok {
			return damaged(errors.New(name + " is missing"))
		}
	}
	return nil
}

func (b *Bundle) decode(name string, into any) error {
	if err := json.Unmarshal(b.members[name], into); err != nil {
		return damaged(fmt.Errorf("%s: %w", name, err))
	}
	return nil
}

func damaged(cause error) error {
	if errors.Is(cause, io.ErrUnexpectedEOF) {
		cause = errors.New("it has been cut short")
	}
	return fmt.Errorf("the bundle is damaged (%w); copy it again, as a binary file, or make a new one", cause)
}
