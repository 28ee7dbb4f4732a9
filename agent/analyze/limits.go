package analyze

import (
	"context"
	"fmt"
	"io"
)

// The limits of one argument. docs/analyze.md states them.
const (
	maxUnpacked  = 16 << 30
	maxTemporary = 4 << 30
	maxMembers   = 50_000
	// maxDepth counts each archive and each compression, so a log.gz in a tar.gz is at 3.
	maxDepth = 6
	// Beyond ratioFrom, an input may unpack to maxRatio times its size. Logs reach about 100, and gzip at most 1,032.
	maxRatio, ratioFrom = 500, 32 << 20
	maxPath             = 1024
)

// budget holds an argument to the limits.
type budget struct {
	// in counts the bytes that were read of the argument itself, and out those that were unpacked from them at any depth.
	in, out int64
	members int
	// declared is the sum of the sizes in the archives' headers.
	declared uint64
	exceeded error
}

func (b *budget) refuse(format string, args ...any) {
	if b.exceeded == nil {
		b.exceeded = fmt.Errorf(format+": give only the logs that matter, unpacked", args...)
	}
}

func (b *budget) refuseSize() {
	b.refuse("it unpacks to more than the limit of %d GiB", maxUnpacked>>30)
}

// addMember takes the size that an archive declares, so that it can refuse before anything is unpacked.
func (b *budget) addMember(size uint64) {
	if b.members++; b.members > maxMembers {
		b.refuse("it has more than the limit of %d files", maxMembers)
	}
	if b.declared += min(size, maxUnpacked+1); b.declared > maxUnpacked {
		b.refuseSize()
	}
}

func (b *budget) allowsDepth(depth int) bool {
	if depth > maxDepth {
		b.refuse("its archives and compression are nested deeper than the limit of %d", maxDepth)
	}
	return depth <= maxDepth
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(buffer []byte) (int, error) { return f(buffer) }

// packed counts what is read of the argument itself.
func (b *budget) packed(from io.Reader) io.Reader {
	return readerFunc(func(buffer []byte) (int, error) {
		n, err := from.Read(buffer)
		b.in += int64(n)
		return n, err
	})
}

// unpacked counts what a decompressor gives, and fails once that is too much.
func (b *budget) unpacked(ctx context.Context, from io.Reader) io.Reader {
	return readerFunc(func(buffer []byte) (int, error) {
		switch {
		case ctx.Err() != nil:
			return 0, errInterrupted
		case b.out > maxUnpacked:
			b.refuseSize()
		case b.out > ratioFrom && b.out > maxRatio*b.in:
			b.refuse("it unpacks to more than the limit of %d times its size", maxRatio)
		}
		if b.exceeded != nil {
			return 0, b.exceeded
		}
		n, err := from.Read(buffer)
		b.out += int64(n)
		return n, err
	})
}
