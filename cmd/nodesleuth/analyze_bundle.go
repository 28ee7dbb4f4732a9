package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/term"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/bundle"
)

// replayIfBundle returns nil if no input is a bundle. A stream cannot be read twice, so it may replace
// stdin with a reader that starts again, and a lone name that is a pipe's with "-".
func replayIfBundle(ctx context.Context, names []string, stdin *io.Reader) (*api.Replay, error) {
	var found *bundle.Bundle
	var name string
	done := make(chan error, 1)
	go func() { // A read of a pipe does not heed Ctrl-C.
		var err error
		for i := 0; i < len(names) && found == nil && err == nil; i++ {
			name = names[i]
			found, err = readIfBundle(&names[i], len(names) == 1, stdin)
		}
		done <- err
	}()
	var err error
	select {
	case <-ctx.Done():
		return nil, errors.New("interrupted")
	case err = <-done:
	}
	if found == nil && err == nil {
		return nil, nil
	}
	var replay api.Replay
	if err == nil && len(names) > 1 {
		err = errors.New("a bundle is one node at one moment; give it alone")
	} else if err == nil {
		replay, err = found.Replay()
	}
	if name == "-" {
		name = "standard input"
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return &replay, nil
}

// readIfBundle leaves it to the reader of logs to say why an input cannot be opened.
func readIfBundle(name *string, isAlone bool, stdin *io.Reader) (*bundle.Bundle, error) {
	if *name != "-" {
		info, err := os.Stat(*name)
		switch {
		case err == nil && info.IsDir() && bundle.IsUnpacked(os.DirFS(*name)):
			return bundle.ReadUnpacked(os.DirFS(*name))
		case err == nil && info.Mode().IsRegular():
			return readFileIfBundle(*name)
		case err != nil || info.Mode()&os.ModeNamedPipe == 0 || !isAlone:
			return nil, nil //nolint:nilerr // See above.
		}
		if *stdin, err = os.Open(*name); err != nil {
			return nil, err
		}
		*name = "-"
	}
	if file, ok := (*stdin).(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return nil, nil
	}
	var isBundle bool
	if *stdin, isBundle = bundle.Recognise(*stdin); !isBundle {
		return nil, nil
	}
	return bundle.Read(*stdin)
}

func readFileIfBundle(name string) (*bundle.Bundle, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	whole, isBundle := bundle.Recognise(file)
	if !isBundle {
		return nil, nil
	}
	return bundle.Read(whole)
}
