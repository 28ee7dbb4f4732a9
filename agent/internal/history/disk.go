package history

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

const (
	fileName = "history.jsonl"
	// newSuffix is for the next file while it is written, and unreadSuffix for the last one that could not be read whole.
	newSuffix, unreadSuffix = ".new", ".unread"
)

// A disk holds the file. Its methods may block for ever.
type disk interface {
	read() ([]byte, error)
	// write replaces the file, or leaves it as it was. With keepOld, it keeps the old one beside the new.
	write(content []byte, keepOld bool) error
}

// directory is a disk.
type directory string

func (d directory) path() string { return filepath.Join(string(d), fileName) }

// read stops at maxFile. It follows no link, and waits for no pipe.
func (d directory) read() ([]byte, error) {
	file, err := os.OpenFile(d.path(), os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, maxFile))
}

func (d directory) write(content []byte, keepOld bool) error {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return err
	}
	next := d.path() + newSuffix
	defer func() { _ = os.Remove(next) }() // After a failure, a part of it would take room on a disk that has none.
	if err := writeNew(next, content); err != nil {
		return err
	}
	if keepOld {
		_ = os.Rename(d.path(), d.path()+unreadSuffix) // The new file matters more.
	}
	if err := os.Rename(next, d.path()); err != nil {
		return err
	}
	// Until the directory is synced, a power cut could bring the old file back.
	dir, err := os.Open(string(d))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func writeNew(path string, content []byte) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.Write(content); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// load returns what can be read of the file. One that does not exist is empty, and has no fault.
func load(from disk, node string) contents {
	file, err := from.read()
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return contents{}
	}
	c := decode(file, node)
	if err != nil {
		c.fault = "its file could not be read: " + err.Error()
	}
	return c
}
