package volumehealth

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const fuseWait = "request_wait_answer"

// twoFUSE has the filesystems 48 and 49, with so many requests waiting on each. With no counts, fusectl is not mounted.
func twoFUSE(t *testing.T, waiting ...int) (c *crowd, first facts.VolumeMount) {
	c = newCrowd(t)
	for i := range 2 {
		mount := c.mountRemote(fmt.Sprint("pv-", i), "fuse.s3fs", "s3fs")
		if c.serve(100+i, fmt.Sprintf("fuse_connection:\t%d\n", mount.Device.Minor), "s3fs"); len(waiting) > 0 {
			c.connect(mount.Device, waiting[i])
		}
	}
	return c, c.Mounts.Volumes[0]
}

func TestWhoIsBlockedOnFUSE(t *testing.T) {
	_, first := twoFUSE(t)
	hangs, mayHang := []string{"48 hangs"}, []string{"48 may hang"}
	for name, test := range map[string]struct {
		waiting []int
		sleeper
		want []string
	}{
		"the only one with a request waiting":   {[]int{1, 0}, sleeper{wchan: fuseWait, call: unix.SYS_STATFS, path: "/link"}, hangs},
		"by path, beside a busy one":            {[]int{1, 3}, sleeper{wchan: fuseWait, call: unix.SYS_STATFS, path: first.Path}, hangs},
		"by path, with no fusectl":              {nil, sleeper{wchan: fuseWait, call: unix.SYS_NEWFSTATAT, path: first.Path + "/file"}, hangs},
		"by descriptor, with no fusectl":        {nil, sleeper{wchan: fuseWait, call: unix.SYS_GETDENTS64, file: first}, hangs},
		"a read through the page cache":         {nil, sleeper{wchan: "folio_wait_bit_common", call: unix.SYS_READ, file: first}, hangs},
		"a read of another disk":                {[]int{1, 0}, sleeper{wchan: "folio_wait_bit_common", call: unix.SYS_READ, file: facts.VolumeMount{MountID: 26}}, nil},
		"a kernel that names no sleep":          {nil, sleeper{wchan: "0", call: unix.SYS_STATFS, path: first.Path}, hangs},
		"where a read may be of a FIFO":         {nil, sleeper{wchan: "0", call: unix.SYS_READ, file: first}, mayHang},
		"a FIFO":                                {nil, sleeper{wchan: "pipe_read", call: unix.SYS_READ, file: first}, nil},
		"a lock":                                {[]int{1, 0}, sleeper{wchan: fuseWait, call: unix.SYS_FLOCK, file: first}, nil},
		"a close, which may upload":             {[]int{1, 0}, sleeper{wchan: fuseWait, call: unix.SYS_CLOSE, file: first}, mayHang},
		"another user":                          {[]int{1, 0}, sleeper{wchan: fuseWait, otherUser: true}, mayHang},
		"another user, whom SIGKILL cannot end": {[]int{1, 0}, sleeper{wchan: fuseWait, otherUser: true, hasSIGKILL: true}, hangs},
		"another user's, on either volume":      {nil, sleeper{wchan: fuseWait, otherUser: true, inPod: true}, []string{"48 may hang", "49 may hang"}},
		"a stranger's page, of any disk":        {[]int{1, 0}, sleeper{wchan: "folio_wait_bit_common", otherUser: true}, nil},
		"a stranger, on any filesystem":         {nil, sleeper{wchan: fuseWait, otherUser: true}, nil},
		"requests that nobody is blocked on":    {[]int{32, 0}, sleeper{wchan: "fuse_dev_do_read", call: unix.SYS_READ}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			c, _ := twoFUSE(t, test.waiting...)
			test.pid = 7
			c.block(test.sleeper)
			if c.want(20*time.Second, test.want...); c.caller.lastID > 0 {
				t.Error("a daemon that lives was called")
			}
		})
	}
}

func TestSlowFUSEIsHealthy(t *testing.T) {
	for name, step := range map[string]func(c *crowd, s sleeper, pass int){
		"each call is answered": func(c *crowd, s sleeper, pass int) { s.wakes = pass / 3; c.block(s) },
		"each caller exits":     func(c *crowd, s sleeper, pass int) { c.exit(s.pid + pass/3 - 1); s.pid += pass / 3; c.block(s) },
		"the queue drains":      func(c *crowd, s sleeper, pass int) { c.block(s); c.connect(s.file.Device, 99-pass) },
		"the daemon downloads":  func(c *crowd, s sleeper, pass int) { c.block(s); c.moveBytes(100, pass<<20) },
	} {
		t.Run(name, func(t *testing.T) {
			c, first := twoFUSE(t, 1, 0)
			for pass := range 20 {
				step(c, sleeper{pid: 7, wchan: fuseWait, call: unix.SYS_READ, file: first}, pass)
				c.want(time.Second)
			}
		})
	}
}

func TestHowAFUSEHangEnds(t *testing.T) {
	hung := func(t *testing.T) (*crowd, sleeper) {
		c, first := twoFUSE(t, 1, 0)
		s := sleeper{pid: 7, wchan: fuseWait, call: unix.SYS_READ, file: first}
		c.block(s)
		c.want(20*time.Second, "48 hangs")
		return c, s
	}
	t.Run("at once with an answer", func(t *testing.T) {
		c, s := hung(t)
		c.wake(s)
		c.connect(s.file.Device, 0)
		if got := c.pass().Remotes; len(got) > 0 {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("not with a signal, nor with a daemon that only logs", func(t *testing.T) {
		c, s := hung(t)
		s.wakes, s.hasSIGKILL = 2, true
		c.block(s)
		c.moveBytes(100, 500)
		c.want(time.Second, "48 hangs")
	})
	t.Run("not with the waiter's death, until the daemon stirs", func(t *testing.T) {
		c, s := hung(t)
		c.exit(s.pid)
		c.connect(s.file.Device, 0)
		c.want(2*time.Minute, "48 hung")
		c.moveBytes(100, 500)
		c.want(time.Second)
	})
	t.Run("or nobody has waited for long", func(t *testing.T) {
		c, s := hung(t)
		c.exit(s.pid)
		c.want(maxUnconfirmed + time.Second)
	})
	t.Run("with an abort", func(t *testing.T) {
		c, _ := hung(t)
		c.write("sys/fs/fuse/connections/48/max_background", "4294967295\n")
		if got := c.pass().Remotes; len(got) != 1 || got[0].AbortedSince.IsZero() || !got[0].SilentSince.IsZero() || c.caller.lastID > 0 {
			t.Errorf("after %d calls: %+v", c.caller.lastID, got)
		}
	})
}

func TestStaleFUSEWithNoFusectl(t *testing.T) {
	// On an older kernel, only a daemon's arguments can tie it to its mount.
	older := func(t *testing.T, named bool) *crowd {
		c, _ := twoFUSE(t)
		for i, mount := range c.Mounts.Volumes {
			if !named {
				mount.Path = "/dev/fd/3"
			}
			c.exit(100 + i)
			c.serve(100+i, "", "s3fs", "bucket", mount.Path)
		}
		return c
	}
	current, _ := twoFUSE(t)
	for _, c := range []*crowd{current, older(t, true)} {
		c.answers[48] = syscall.ENOTCONN
		c.after(time.Minute)
		c.exit(100)
		if got, _ := c.after(time.Minute); len(got) != 1 || got[48].AbortedSince.IsZero() || c.caller.lastID != 1 {
			t.Errorf("after %d calls: %+v", c.caller.lastID, got)
		}
	}

	c := older(t, false)
	c.answers[48], c.answers[49] = syscall.ENOTCONN, syscall.ENOTCONN
	if _, health := c.after(time.Minute); !health.Working {
		t.Errorf("with a daemon for each: %+v", health)
	}
	c.exit(100)
	if _, health := c.after(time.Minute); !strings.Contains(health.Failure, "mount -t fusectl") || c.caller.lastID > 0 {
		t.Errorf("with either gone, after %d calls: %+v", c.caller.lastID, health)
	}
	c.exit(101)
	if got, health := c.after(time.Minute); len(got) != 2 || !health.Working {
		t.Errorf("with both gone: %+v, %+v", got, health)
	}
}

func TestADaemonOutOfSight(t *testing.T) {
	c, _ := twoFUSE(t)
	c.exit(100)
	c.answers[48] = 0
	if got, _ := c.after(time.Minute); len(got) > 0 || c.caller.lastID != 1 {
		t.Errorf("one that answers, after %d calls: %+v", c.caller.lastID, got)
	}

	c, first := twoFUSE(t)
	c.exit(100)
	c.block(sleeper{pid: 7, wchan: fuseWait, call: unix.SYS_STATFS, path: first.Path})
	if c.want(time.Minute, "48 hangs"); c.caller.lastID > 0 {
		t.Error("one that hangs was called")
	}
}

func TestANewFilesystemInheritsNothingFromItsNumber(t *testing.T) {
	c, first := twoFUSE(t, 0, 0)
	c.write("sys/fs/fuse/connections/48/max_background", "4294967295\n")
	c.want(time.Second, "48 is stale")
	c.write("sys/class/bdi/next", "")
	c.must(unix.Rename(c.root+"/sys/class/bdi/next", c.root+"/sys/class/bdi/0:48"))
	c.connect(first.Device, 0)
	c.want(time.Second)
}

func TestATransferIsSeenHoweverOftenThePassesCome(t *testing.T) {
	for perSecond, want := range map[uint64]bool{100 << 10: true, 50 << 10: false} {
		var f fuseState
		seen := false
		for second := range uint64(14) {
			seen = f.moved(1+second*perSecond, time.Unix(int64(second), 0)) >= minTransfer || seen
		}
		if seen != want {
			t.Errorf("%d bytes a second count as a transfer: %t", perSecond, seen)
		}
	}
}
