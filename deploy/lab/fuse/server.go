package fuse

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	gofuse "github.com/hanwen/go-fuse/v2/fuse"
)

const imageName = "image"

type rootDir struct {
	fs.Inode
	faults *faultState
	image  *os.File
}

func (r *rootDir) OnAdd(ctx context.Context) {
	if r.image != nil {
		r.AddChild(imageName, r.NewPersistentInode(ctx, &imageFile{faults: r.faults, file: r.image}, fs.StableAttr{}), false)
	}
}

func (r *rootDir) Statfs(ctx context.Context, _ *gofuse.StatfsOut) syscall.Errno {
	return r.faults.apply(ctx, false)
}

func (r *rootDir) Setattr(ctx context.Context, _ fs.FileHandle, _ *gofuse.SetAttrIn, out *gofuse.AttrOut) syscall.Errno {
	out.Mode = 0o755
	return r.faults.apply(ctx, true)
}

// imageFile passes reads and writes to a file of the machine.
type imageFile struct {
	fs.Inode
	faults *faultState
	file   *os.File
}

func (i *imageFile) Getattr(_ context.Context, _ fs.FileHandle, out *gofuse.AttrOut) syscall.Errno {
	info, err := i.file.Stat()
	if err != nil {
		return syscall.EIO
	}
	out.Mode, out.Size = 0o600, uint64(info.Size())
	return fs.OK
}

func (*imageFile) Open(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return nil, gofuse.FOPEN_DIRECT_IO, fs.OK
}

func (i *imageFile) Read(ctx context.Context, _ fs.FileHandle, into []byte, offset int64) (gofuse.ReadResult, syscall.Errno) {
	if errno := i.faults.apply(ctx, false); errno != fs.OK {
		return nil, errno
	}
	n, err := i.file.ReadAt(into, offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, syscall.EIO
	}
	return gofuse.ReadResultData(into[:n]), fs.OK
}

func (i *imageFile) Write(ctx context.Context, _ fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	if errno := i.faults.apply(ctx, false); errno != fs.OK {
		return 0, errno
	}
	n, err := i.file.WriteAt(data, offset)
	return uint32(n), fs.ToErrno(err)
}

func (*imageFile) Fsync(context.Context, fs.FileHandle, uint32) syscall.Errno { return fs.OK }
