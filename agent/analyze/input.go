// Package analyze reads saved and pasted logs, and has the rules judge them.
package analyze

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/render"
	"github.com/nodesleuth/nodesleuth/probes/journalfile"
	"github.com/nodesleuth/nodesleuth/probes/savedlog"
)

const standardInput = "standard input"

// Options say where the input comes from, and what its times leave out.
type Options struct {
	savedlog.Options
	// Stdin is read for the name "-".
	Stdin io.Reader
	// Progress shows how much has been read, if it is a terminal.
	Progress io.Writer
}

// Run fails if a file cannot be read, or if none has a line that it recognises.
func Run(ctx context.Context, files []string, options Options) (*Report, error) {
	options.Patterns = diagnose.Patterns()
	reader := savedlog.NewReader(options.Options)
	report, err := readInputs(ctx, options, reader, files)
	if err == nil {
		report.judge(reader.Logs())
	}
	return report, err
}

func readInputs(ctx context.Context, options Options, reader *savedlog.Reader, args []string) (*Report, error) {
	names, err := withJournalsOfDirs(args)
	if err != nil {
		return nil, err
	}
	report := &Report{Warnings: []string{}}
	for _, name := range names {
		account, err := readInput(ctx, options, reader, name)
		if err != nil && !slices.Contains(args, name) && ctx.Err() == nil {
			// A crash leaves damaged files in a journal's directory.
			report.Warnings = append(report.Warnings, fmt.Sprintf("%s was not read: %v.", name, err))
			continue
		}
		if name == "-" {
			name = standardInput
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		report.Lines, report.Recognised = report.Lines+account.Lines, report.Recognised+account.Recognised
		report.Unverified = append(report.Unverified, account.Unverified...)
		if account.Recognised == 0 && len(names) > 1 {
			account.Warnings = append(account.Warnings, "no line in it is recognised")
		}
		for _, warning := range account.Warnings {
			report.Warnings = append(report.Warnings, name+": "+warning+".")
		}
	}
	switch {
	case report.Recognised > 0:
		return report, nil
	case report.Lines == 0:
		return nil, errors.New(strings.Join(append([]string{"the input is empty or unreadable, so nothing was checked."}, report.Warnings...), " "))
	default:
		return nil, errors.New(strings.Join(append([]string{"no line is recognised as a kubelet's, a container runtime's, a kernel's or an Event, so nothing was checked. " +
			"Give it the output of journalctl --unit kubelet, dmesg or kubectl describe pod."}, report.Warnings...), " "))
	}
}

// withJournalsOfDirs puts a directory's journal files in its place. Their names sort by age, with the active one first.
func withJournalsOfDirs(args []string) (names []string, err error) {
	for _, arg := range args {
		if info, err := os.Stat(arg); err != nil || !info.IsDir() {
			names = append(names, arg)
			continue
		}
		var archived, active []string
		if err := filepath.WalkDir(arg+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && strings.HasSuffix(strings.TrimSuffix(path, "~"), ".journal") {
				if strings.Contains(entry.Name(), "@") {
					archived = append(archived, path)
				} else {
					active = append(active, path)
				}
			}
			return err
		}); err != nil {
			return nil, err
		}
		if len(archived)+len(active) == 0 {
			return nil, fmt.Errorf("%s is a directory with no journal files: name the logs in it", arg)
		}
		names = append(append(names, archived...), active...)
	}
	return names, nil
}

func readInput(ctx context.Context, options Options, reader *savedlog.Reader, name string) (savedlog.Summary, error) {
	in := savedlog.Input{Reader: options.Stdin, Name: standardInput, Saved: time.Now()}
	meter := &progress{ctx: ctx, shown: time.Now()}
	var path string // It is empty unless the input can be opened again.
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return savedlog.Summary{}, errors.Unwrap(err)
		}
		defer func() { _ = file.Close() }()
		in.Reader, in.Name = file, name
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			path, meter.size, in.Saved = name, info.Size(), info.ModTime()
		}
	}
	if render.IsTerminal(options.Progress) {
		meter.terminal = options.Progress
	}
	defer meter.erase()
	read := func(from io.Reader) (savedlog.Summary, error) {
		meter.from, meter.done = from, 0
		return reader.Read(savedlog.Input{Reader: meter, Name: in.Name, Saved: in.Saved})
	}
	if path == "" {
		in.Reader = interruptible(ctx, in.Reader)
	}
	account, err := read(in.Reader)
	var binary *savedlog.JournalFile
	if !errors.As(err, &binary) {
		return account, err
	}
	if path == "" || binary.Unpacked {
		if path, err = spool(binary.Content); path != "" {
			defer func() { _ = os.Remove(path) }()
		}
		if err != nil {
			return account, fmt.Errorf("libsystemd needs a file, and a temporary one cannot be written: %w", err)
		}
	}
	meter.size = 0
	err = journalfile.Export(ctx, path, func(entries io.Reader) (err error) {
		account, err = read(entries)
		return err
	})
	if err != nil && account.Recognised > 0 && ctx.Err() == nil {
		account.Warnings, err = append(account.Warnings, "it was read only in part: "+err.Error()), nil
	}
	return account, err
}

func spool(content io.Reader) (path string, err error) {
	file, err := os.CreateTemp("", "nodesleuth-*.journal")
	if err != nil {
		return "", err
	}
	_, err = io.Copy(file, content)
	return file.Name(), errors.Join(err, file.Close())
}

// interruptible lets Ctrl-C end a read of a pipe or a terminal that has gone quiet.
func interruptible(ctx context.Context, from io.Reader) io.Reader {
	r, w := io.Pipe()
	stop := context.AfterFunc(ctx, func() { w.CloseWithError(errInterrupted) })
	go func() {
		defer stop()
		_, err := io.CopyBuffer(w, struct{ io.Reader }{from}, make([]byte, savedlog.MaxLine))
		w.CloseWithError(err)
	}()
	return r
}

var errInterrupted = errors.New("interrupted")

// progress shows how much has been read, once that has taken a while.
type progress struct {
	ctx  context.Context
	from io.Reader
	// terminal is nil if no one is watching, and size 0 if it is not known.
	terminal   io.Writer
	size, done int64
	shown      time.Time
	visible    bool
}

func (p *progress) Read(buffer []byte) (int, error) {
	if p.ctx.Err() != nil {
		return 0, errInterrupted
	}
	n, err := p.from.Read(buffer)
	if p.done += int64(n); p.terminal != nil && p.done >= 1e6 && time.Since(p.shown) >= 250*time.Millisecond {
		text := fmt.Sprintf("Read %d MB", p.done/1e6)
		if p.size > 0 {
			text += fmt.Sprintf(" of %d (%d%%)", p.size/1e6, 100*p.done/p.size)
		}
		_, _ = io.WriteString(p.terminal, "\r"+text) // The analysis does not depend on it.
		p.shown, p.visible = time.Now(), true
	}
	return n, err
}

func (p *progress) erase() {
	if p.visible {
		_, _ = io.WriteString(p.terminal, "\r\x1b[K")
	}
}
