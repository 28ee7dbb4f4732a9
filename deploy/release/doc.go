// Package release holds the scripts behind make dist and make test-image, and the tests of what make dist writes.
package release
