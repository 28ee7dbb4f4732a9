//go:build !linux || !cgo

package journal

import "errors"

func read(request, func(batch) error) error {
	return errors.New("this build cannot read the journal: build it for Linux, with cgo and libsystemd-dev")
}
