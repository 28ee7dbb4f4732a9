package bundle

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/render"
)

// Destination is where a command writes its bundle.
type Destination struct {
	// Path is "-" for standard output.
	Path  string
	Force bool
}

// AddFlags gives cmd --output-file and --force.
func (d *Destination) AddFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&d.Path, "output-file", "", "the `file` to write, or - for standard output (default nodesleuth-NODE-TIME.tar.gz)")
	cmd.Flags().BoolVar(&d.Force, "force", false, "replace that file if it exists")
}

// Check refuses what Save would, before anything has been gathered.
func (d *Destination) Check(stdout io.Writer) error {
	if d.Path == "-" && render.IsTerminal(stdout) {
		return errors.New("a bundle is not text: redirect the output, or give --output-file a file")
	} else if d.Path == "-" || d.Path == "" {
		return nil
	}
	switch info, err := os.Lstat(d.Path); {
	case errors.Is(err, fs.ErrNotExist):
		if _, err := os.Stat(filepath.Dir(d.Path)); err != nil {
			return fmt.Errorf("--output-file: %w", err)
		}
		return nil
	case err != nil:
		return fmt.Errorf("--output-file: %w", err)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is a directory, a link or a device; give --output-file a new file's name, or - for standard output", d.Path)
	case !d.Force:
		return errExists(d.Path)
	default:
		return nil
	}
}

func errExists(path string) error {
	return fmt.Errorf("%s exists; give another name, or --force to replace it", path)
}

// Save writes the whole archive or nothing, and says on stderr what it wrote.
func (d *Destination) Save(archive []byte, manifest api.BundleManifest, stdout, stderr io.Writer) (err error) {
	path := d.Path
	if path == "" {
		path = filepath.Base(fmt.Sprintf("nodesleuth-%s-%s.tar.gz", manifest.Node, manifest.Time.UTC().Format("20060102-150405")))
	}
	if path == "-" {
		path = "standard output"
		_, err = stdout.Write(archive)
	} else {
		err = writeFile(path, archive, d.Force)
	}
	if err != nil {
		return err
	}
	return render.BundleSaved(stderr, path, len(archive), manifest)
}

// writeFile gives the file its name only once it is whole. Only its owner may read it.
func writeFile(path string, content []byte, force bool) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".nodesleuth-bundle-")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	defer func() { _ = os.Remove(file.Name()) }()
	if _, err = file.Write(content); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	if force {
		return os.Rename(file.Name(), path)
	}
	// The name is claimed first, since a rename would replace a file that has appeared meanwhile. Not every filesystem has hard links.
	claim, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return errExists(path)
	} else if err != nil {
		return err
	}
	if err = errors.Join(claim.Close(), os.Rename(file.Name(), path)); err != nil {
		_ = os.Remove(path)
	}
	return err
}
