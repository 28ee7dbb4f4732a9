package lab

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

const fuseImageName = "image"

type fuseRoot struct {
	fs.Inode
	faults *fuseFaults
	image  *os.File
}

func (r *fuseRoot) OnAdd(ctx context.Context) {
	if r.image != nil {
		r.AddChild(fuseImageName, r.NewPersistentInode(ctx, &fuseImage{faults: r.faults, file: r.image}, fs.StableAttr{}), false)
	}
}

func (r *fuseRoot) Statfs(ctx context.Context, _ *fuse.StatfsOut) syscall.Errno {
	return r.faults.apply(ctx, false)
}

func (r *fuseRoot) Setattr(ctx context.Context, _ fs.FileHandle, _ *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	out.Mode = 0o755
	return r.faults.apply(ctx, true)
}

// fuseImage passes reads and writes to a file of the machine.
type fuseImage struct {
	fs.Inode
	faults *fuseFaults
	file   *os.File
}

func (i *fuseImage) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	info, err := i.file.Stat()
	if err != nil {
		return syscall.EIO
	}
	out.Mode, out.Size = 0o600, uint64(info.Size())
	return fs.OK
}

func (*fuseImage) Open(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return nil, fuse.FOPEN_DIRECT_IO, fs.OK
}

func (i *fuseImage) Read(ctx context.Context, _ fs.FileHandle, into []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	if errno := i.faults.apply(ctx, false); errno != fs.OK {
		return nil, errno
	}
	n, err := i.file.ReadAt(into, offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, syscall.EIO
	}
	return fuse.ReadResultData(into[:n]), fs.OK
}

func (i *fuseImage) Write(ctx context.Context, _ fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	if errno := i.faults.apply(ctx, false); errno != fs.OK {
		return 0, errno
	}
	n, err := i.file.WriteAt(data, offset)
	return uint32(n), fs.ToErrno(err)
}

func (*fuseImage) Fsync(context.Context, fs.FileHandle, uint32) syscall.Errno { return fs.OK }
