package pulls

import (
	"fmt"
	"maps"
	"regexp"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

var (
	// download matches where containerd, CRI-O and Docker put a layer as it arrives.
	download = regexp.MustCompile(`/ingest/\w+/data$|/(?:container_images_)?storage\d+/\d+$|/GetImageBlob\d+$`)
	// blob is a layer that containerd has downloaded, and unpacked is a file that it makes from one.
	blob     = regexp.MustCompile(`content/blobs/\w+/\w+$`)
	unpacked = regexp.MustCompile(`/snapshots/\d+/fs/|/tmpmounts/`)
)

// openFiles is what a runtime's descriptors show. Reading them touches none of the files.
type openFiles struct {
	readable, downloading, unpacking bool
	// offsets has the position in each file of an image, by its path.
	offsets map[string]string
	sockets map[uint32]bool
}

func readOpenFiles(processes []procdir.Dir) openFiles {
	files, written := openFiles{offsets: map[string]string{}, sockets: map[uint32]bool{}}, map[string]string{}
	for _, process := range processes {
		for _, fd := range sysfs.Names(process.Path("fd")) {
			target := process.Link("fd/" + fd)
			offset := func() string { return procdir.Field(process.Text("fdinfo/"+fd), "pos") }
			switch files.readable = files.readable || target != ""; {
			case strings.HasPrefix(target, "socket:"):
				var inode uint32
				_, err := fmt.Sscanf(target, "socket:[%d]", &inode)
				files.sockets[inode] = err == nil
			case download.MatchString(target):
				files.downloading, files.offsets[target] = true, offset()
			case blob.MatchString(target):
				files.unpacking, files.offsets[target] = true, offset()
			case unpacked.MatchString(target):
				written[target] = offset()
			}
		}
	}
	// At other times containerd opens such files to measure them.
	if files.unpacking {
		maps.Copy(files.offsets, written)
	}
	return files
}

// hasAdvanced reports whether a file is new, or has moved on. One that has been closed is no proof, since a pull may have given up.
func (f openFiles) hasAdvanced(before openFiles) bool {
	for path, offset := range f.offsets {
		if earlier, known := before.offsets[path]; !known || offset != earlier {
			return true
		}
	}
	return false
}
