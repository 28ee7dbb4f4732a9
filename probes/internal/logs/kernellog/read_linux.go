package kernellog

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// readRing copies the ring buffer without clearing it. It uses syslog(2), because
// a pod that is not privileged cannot open /dev/kmsg.
func readRing(buffer []byte) (int, error) {
	n, err := unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, buffer)
	if err != nil {
		return 0, fmt.Errorf("cannot read the kernel's log; grant the capability SYSLOG: %w", err)
	}
	return n, nil
}
