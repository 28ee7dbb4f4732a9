package kernellog

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// maxRead bounds memory. The kernel fills a small buffer with its newest records.
const maxRead = 4 << 20

// Read returns the ring buffer, and leaves it as it is. It uses syslog(2),
// because a pod that is not privileged cannot open /dev/kmsg.
func Read() ([]byte, error) {
	size, err := unix.Klogctl(unix.SYSLOG_ACTION_SIZE_BUFFER, nil)
	if err != nil {
		return nil, fmt.Errorf("cannot read the kernel's log; grant the capability SYSLOG: %w", err)
	}
	// The text is longer than the records, by a prefix each.
	buffer := make([]byte, min(2*size, maxRead))
	n, err := unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, buffer)
	if err != nil {
		return nil, fmt.Errorf("cannot read the kernel's log: %w", err)
	}
	return buffer[:n], nil
}
