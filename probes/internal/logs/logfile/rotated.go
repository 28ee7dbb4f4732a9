package logfile

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// rotated is a file that the log was moved or copied to.
type rotated struct {
	path    string
	written time.Time
}

// lastRotated finds the newest of kubelet.log.1, kubelet.log-20300102 and
// kubelet-2030-01-02T03-04-05.000.log, each with or without .gz.
func lastRotated(path string) (newest rotated, ok bool) {
	dir, name := filepath.Split(path)
	extension := filepath.Ext(name)
	pattern := regexp.MustCompile(`^` + regexp.QuoteMeta(strings.ToValidUTF8(strings.TrimSuffix(name, extension), "")) +
		`(?:` + regexp.QuoteMeta(strings.ToValidUTF8(extension, "")) + `)?[.-]\d[\dT.-]*(?:log)?(?:\.gz)?$`)
	entries, _ := os.ReadDir(dir) // The log can be followed without its rotated files.
	for _, entry := range entries {
		if !entry.Type().IsRegular() || !pattern.MatchString(entry.Name()) {
			continue
		}
		// While a file is being compressed, only the plain one is complete. It sorts first.
		found := filepath.Join(dir, entry.Name())
		if info, err := entry.Info(); err == nil && info.ModTime().After(newest.written) && found != newest.path+".gz" {
			newest, ok = rotated{found, info.ModTime()}, true
		}
	}
	return newest, ok
}

// from calls use with the content from offset on. It does nothing if the file cannot be read that far.
func (r rotated) from(offset int64, use func(io.Reader)) {
	file, err := openFile(r.path)
	if err != nil {
		return
	}
	defer func() { _ = file.Close() }()
	if filepath.Ext(r.path) != ".gz" {
		if _, err := file.Seek(offset, io.SeekStart); err == nil {
			use(file)
		}
	} else if content, err := gzip.NewReader(file); err == nil {
		if _, err := io.CopyN(io.Discard, content, offset); err == nil {
			use(content)
		}
	}
}

// finishInCopy delivers the lines that were written between the last poll and a copytruncate. Only the copy has them.
func (t *Tailer) finishInCopy(path string) {
	copied, ok := lastRotated(path)
	if !ok {
		return
	}
	copied.from(t.position.offset-int64(len(t.position.mark)), func(content io.Reader) {
		mark := make([]byte, len(t.position.mark))
		if _, err := io.ReadFull(content, mark); err == nil && bytes.Equal(mark, t.position.mark) {
			deliver := t.deliverAt(copied.written)
			_ = t.position.read(content, deliver) // A damaged file still gives its first lines.
			t.position.finish(deliver)
		}
	})
}
