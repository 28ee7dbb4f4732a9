//go:build linux && cgo

package reader

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"syscall"

	"github.com/coreos/go-systemd/v22/sdjournal"
)

func export(path string, to io.Writer) error {
	runtime.LockOSThread() // A handle belongs to one thread for life.
	journal, err := sdjournal.NewJournalFromFiles(path)
	var errno syscall.Errno
	switch {
	case err == nil:
	case !errors.As(err, &errno):
		return errors.New("a journal file needs libsystemd.so.0, which cannot be loaded")
	case errno == syscall.EPROTONOSUPPORT:
		return errors.New("this journal file is in a format newer than this machine's libsystemd")
	default:
		return fmt.Errorf("this journal file is damaged or cut short (%w)", errno)
	}
	out := bufio.NewWriterSize(to, 64<<10)
	for {
		if moved, err := journal.Next(); err != nil || moved == 0 {
			return errors.Join(err, out.Flush())
		}
		micros, err := journal.GetRealtimeUsec()
		if err != nil {
			continue // The entry is damaged.
		}
		entry := fmt.Appendf(nil, "__REALTIME_TIMESTAMP=%d\n", micros)
		for _, name := range []string{"_HOSTNAME", "SYSLOG_IDENTIFIER", "_PID", "_LINE_BREAK", "MESSAGE"} {
			switch value, err := journal.GetDataValue(name); {
			case err != nil:
			case strings.ContainsAny(value, "\r\n"):
				entry = binary.LittleEndian.AppendUint64(append(entry, name+"\n"...), uint64(len(value)))
				entry = append(entry, value+"\n"...)
			default:
				entry = append(entry, name+"="+value+"\n"...)
			}
		}
		if _, err := out.Write(append(entry, '\n')); err != nil {
			return err
		}
	}
}
