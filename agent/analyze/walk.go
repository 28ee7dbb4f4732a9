package analyze

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/render"
	"github.com/nodesleuth/nodesleuth/probes/journalfile"
	"github.com/nodesleuth/nodesleuth/probes/savedlog"
)

// walker gives the reader each log in the files, directories and archives.
type walker struct {
	ctx     context.Context
	options Options
	reader  *savedlog.Reader
	tally
	// budget and meter are those of the argument that is being read.
	budget *budget
	meter  *progress
}

// input is a file, a stream, or a member of a directory or an archive.
type input struct {
	savedlog.Input
	// file is nil unless the content is that of a regular file, as it is on disk.
	file *os.File
	// depth counts the archives and the compression around it.
	depth int
}

// member returns the input for a path within a directory or an archive. The path is only a name: no file is ever made from it.
func (in input) member(name string, saved time.Time) input {
	name = strings.TrimPrefix(path.Clean("/"+strings.ReplaceAll(name[:min(len(name), maxPath)], `\`, "/")), "/")
	// An archive that was built to be reproducible has 1970 or 1980.
	if saved.Year() < 2000 {
		saved = in.Saved
	}
	return input{Input: savedlog.Input{Name: strings.TrimRight(in.Name, `/\`) + "/" + name, Member: path.Join(in.Member, name), Saved: saved}, depth: in.depth}
}

func (w *walker) readArgument(name string) (err error) {
	w.budget, w.meter = &budget{}, &progress{ctx: w.ctx, shown: time.Now()}
	if render.IsTerminal(w.options.Progress) {
		w.meter.terminal = w.options.Progress
	}
	defer w.meter.erase()
	in, before := input{Input: savedlog.Input{Name: name, Saved: time.Now()}}, w.recognised
	if name == "-" {
		in.Name, in.Reader = standardInput, interruptible(w.ctx, w.options.Stdin)
		err = w.read(w.metered(in, 0))
	} else if info, statErr := os.Stat(name); statErr == nil && info.IsDir() {
		err = w.readDirectory(in)
	} else {
		err = w.readFile(in, name)
	}
	if err = cmp.Or(w.fatal(), err); err != nil {
		return fmt.Errorf("%s: %w", in.Name, err)
	}
	if w.recognised == before {
		w.miss(in.Name, "no line in it is recognised")
	}
	return nil
}

// fatal returns the error that ends the whole run, whichever member has met it.
func (w *walker) fatal() error {
	if w.ctx.Err() != nil {
		return errInterrupted
	}
	return w.budget.exceeded
}

func (w *walker) readFile(in input, name string) error {
	file, err := os.Open(name)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		in.Reader = interruptible(w.ctx, file)
		return w.read(w.metered(in, 0))
	}
	in.Reader, in.file, in.Saved = file, file, info.ModTime()
	return w.read(w.metered(in, info.Size()))
}

// metered shows the progress through an input that is not within an archive, and counts it as packed.
func (w *walker) metered(in input, size int64) input {
	w.meter.erase()
	w.meter.from, w.meter.done, w.meter.size = in.Reader, 0, size
	in.Reader = w.budget.packed(w.meter)
	return in
}

// readMember notes a member's failure, so that the others are still read. It returns only a fatal error.
func (w *walker) readMember(in input, read func() error) error {
	if err := read(); err != nil && w.fatal() == nil {
		w.miss(in.Name, "it was not read: "+err.Error())
	}
	return w.fatal()
}

func (w *walker) readDirectory(dir input) error {
	root, err := filepath.EvalSymlinks(dir.Name)
	if err == nil {
		root, err = filepath.Abs(root)
	}
	if err != nil {
		return err
	}
	var names []string
	if err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil && name == ".":
			return err
		case err != nil:
			w.miss(dir.member(name, time.Time{}).Name, "it was not read: "+errors.Unwrap(err).Error())
		case entry.Type().IsRegular(), entry.Type() == fs.ModeSymlink && isLinkOutOf(root, filepath.Join(root, name)):
			names = append(names, name)
		}
		w.budget.addMember(0)
		return w.fatal()
	}); err != nil {
		return err
	}
	slices.SortStableFunc(names, oldestFirst)
	for _, name := range names {
		in := dir.member(name, time.Time{})
		if err := w.refuseBundle(in); err != nil {
			return err
		}
		if err := w.readMember(in, func() error { return w.readFile(in, filepath.Join(root, name)) }); err != nil {
			return err
		}
	}
	return nil
}

// isLinkOutOf reports whether the link leads to a regular file that the walk does not meet by itself, or is a log's and leads nowhere.
func isLinkOutOf(root, link string) bool {
	target, err := filepath.EvalSymlinks(link)
	if err != nil {
		return isNamedAsLog(link)
	}
	info, err := os.Stat(target)
	return err == nil && info.Mode().IsRegular() && !strings.HasPrefix(target, root+string(filepath.Separator))
}

// oldestFirst orders the files of each log as they were written: x.log.2.gz, x.log.1, x.log, and likewise x-20240301 or x@1.journal before x.
func oldestFirst(a, b string) int {
	split := func(name string) (log string, age int) {
		dir, file := path.Split(name)
		for _, suffix := range []string{".gz", ".bz2", ".xz", ".zst", "~", ".journal", ".log", ".txt"} {
			file = strings.TrimSuffix(file, suffix)
		}
		if rotation := strings.TrimPrefix(path.Ext(file), "."); len(rotation) < 4 {
			if n, err := strconv.Atoi(rotation); err == nil {
				return dir + strings.TrimSuffix(strings.TrimSuffix(file, "."+rotation), ".log"), n + 1
			}
		}
		for _, stamp := range []string{"@", "-20", ".20"} {
			if log, _, ok := strings.Cut(file, stamp); ok {
				return dir + strings.TrimSuffix(log, ".log"), 1
			}
		}
		return dir + file, 0
	}
	logA, ageA := split(a)
	logB, ageB := split(b)
	return cmp.Or(cmp.Compare(logA, logB), cmp.Compare(ageB, ageA), cmp.Compare(a, b))
}

// readText reads an input that is neither packed nor a journal file.
func (w *walker) readText(in input) error {
	summary, err := w.reader.Read(in.Input)
	if err != nil && (summary.Lines == 0 || w.fatal() != nil) {
		return err
	}
	if err != nil {
		w.miss(in.Name, fmt.Sprintf("it is damaged or cut short (%v), and was read only up to there", err))
	}
	w.add(in, summary)
	return nil
}

func (w *walker) readJournal(in input) error {
	return withFile(in, func(file *os.File) error {
		before := w.lines
		err := journalfile.Export(w.ctx, file.Name(), func(entries io.Reader) error {
			in.Reader = entries
			return w.readText(in)
		})
		if err != nil && w.lines > before && w.fatal() == nil {
			w.miss(in.Name, "it was read only in part: "+err.Error())
			return nil
		}
		return err
	})
}

// withFile serves libsystemd and the zip reader, which cannot read a stream. It copies one to a temporary file.
func withFile(in input, use func(*os.File) error) error {
	if in.file != nil {
		return use(in.file)
	}
	file, err := os.CreateTemp("", "nodesleuth-*.journal")
	if err != nil {
		return fmt.Errorf("it needs a temporary file: %w", err)
	}
	defer func() { _, _ = file.Close(), os.Remove(file.Name()) }()
	if size, err := io.Copy(file, io.LimitReader(in, maxTemporary+1)); err != nil {
		return err
	} else if size > maxTemporary {
		return fmt.Errorf("it needs a temporary file of more than %d GiB: give it as a file of its own", maxTemporary>>30)
	}
	return use(file)
}
