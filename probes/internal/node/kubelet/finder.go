// Package kubelet finds the running kubelet, and learns from it where its log,
// its root directory and its apiserver are. Its probes tell whether the kubelet stays up and works, and when its certificate expires.
package kubelet

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/prometheus/procfs"
)

const (
	defaultDir  = "/var/lib/kubelet"
	defaultUnit = "kubelet.service"
	// rescanPeriod spaces out the scans of all processes while no kubelet has been found. Once one has been lost, each pass may scan.
	rescanPeriod, lostRescanPeriod = 10 * time.Second, 2 * time.Second
)

// Settings are where the kubelet keeps things.
type Settings struct {
	// Dir is the root directory. Finder resolves its symlinks, as the mount table does.
	Dir  string
	Unit string
	// LogFile is the path of its log on the host. It is empty if the log is Unit's, in the journal.
	LogFile string
	// Server is the HOST:PORT that the kubelet connects to: the apiserver, or its HTTP proxy.
	Server string
}

// Kubelet is what is known of the kubelet. While it is down, the Settings are its last ones.
type Kubelet struct {
	Settings
	// PID is 0 while no kubelet runs.
	PID int
	// Embedded says that the process, and so its log and its sockets, belongs to other components too.
	Embedded bool
	// Wrapped says that k0s passes its lines on, inside lines of its own.
	Wrapped bool
	// LogsToUnit says that Unit was seen to be the kubelet's, with its standard error on a socket.
	LogsToUnit bool
	// Kubeconfig is the path of its credentials, as it sees it. It may be empty.
	Kubeconfig string
	// CertDir is its --cert-dir. It is empty for the default.
	CertDir string
	// RuntimeEndpoint is its --container-runtime-endpoint. It is empty for the default, and if the config file has it.
	RuntimeEndpoint string
	// NoServer says why Server is empty.
	NoServer error
}

// Finder follows the kubelet across its restarts. It is safe for concurrent use.
type Finder struct {
	procDir   string
	proc      procfs.FS
	overrides Settings

	mu      sync.Mutex
	last    Kubelet
	started uint64
	scanned time.Time
	// starting says that k3s runs, but the kubelet in it has not yet shown its root directory.
	starting bool
}

// NewFinder looks in procDir, the host's /proc. Each field set in overrides wins over what is found.
func NewFinder(procDir string, overrides Settings) (*Finder, error) {
	proc, err := procfs.NewFS(procDir)
	if err != nil {
		return nil, err
	}
	return &Finder{procDir: procDir, proc: proc, overrides: overrides}, nil
}

// Find returns the kubelet as it is now. It is cheap while the same process runs.
func (f *Finder) Find(now time.Time) Kubelet {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.last.PID != 0 && f.startTime(f.last.PID) != f.started {
		f.last.PID, f.scanned = 0, time.Time{}
	}
	period := rescanPeriod
	if f.last.PID == 0 && f.started != 0 {
		period = lostRescanPeriod
	}
	if (f.last.PID != 0 && f.last.Server != "" && !f.starting) || now.Sub(f.scanned) < period {
		return f.last
	}
	f.scanned = now
	if process, ok := f.scan(); ok {
		f.last, f.started = f.inspect(process), f.startTime(process.PID)
	} else if f.last.Dir == "" {
		f.last = f.complete(Kubelet{NoServer: errors.New("no kubelet was found among the host's processes")}, 1)
	}
	return f.last
}

// Last is like Find, but does not check that the process still runs. It relies on the Probe to notice an exit.
func (f *Finder) Last() Kubelet {
	f.mu.Lock()
	last := f.last
	f.mu.Unlock()
	if last.PID == 0 {
		return f.Find(time.Now())
	}
	return last
}

func (f *Finder) startTime(pid int) uint64 {
	stat, _ := f.stat(pid)
	return stat.Starttime
}

// stat reports false for a process that has ended.
func (f *Finder) stat(pid int) (procfs.ProcStat, bool) {
	process, err := f.proc.Proc(pid)
	if err != nil {
		return procfs.ProcStat{}, false
	}
	stat, err := process.Stat()
	if err != nil || stat.State == "Z" {
		return procfs.ProcStat{}, false
	}
	return stat, true
}

func (f *Finder) inspect(c candidate) Kubelet {
	found := Kubelet{PID: c.PID, Embedded: c.program != standalone}
	args, err := f.kubeletArgs(c)
	found.Dir, found.Kubeconfig, found.CertDir = flagValue(args, "root-dir"), flagValue(args, "kubeconfig"), flagValue(args, "cert-dir")
	found.RuntimeEndpoint = flagValue(args, "container-runtime-endpoint")
	if f.starting = c.program == k3s && found.Dir == ""; f.starting {
		found.Dir = f.last.Dir
	}
	f.findLog(c, args, &found)

	if found.NoServer = err; err == nil {
		found.Server, found.NoServer = f.serverOf(c.Proc, found.Kubeconfig)
	}
	if errors.Is(found.NoServer, fs.ErrPermission) {
		found.NoServer = fmt.Errorf("reading the kubelet's files needs root and the capability SYS_PTRACE: %w", found.NoServer)
	}
	return f.complete(found, c.PID)
}

// complete applies the overrides and the defaults, and resolves Dir as pid sees it.
func (f *Finder) complete(found Kubelet, pid int) Kubelet {
	if f.overrides.Unit != "" || f.overrides.LogFile != "" {
		found.LogFile = f.overrides.LogFile
	}
	found.Unit = cmp.Or(f.overrides.Unit, found.Unit, defaultUnit)
	found.Dir = filepath.Clean(cmp.Or(f.overrides.Dir, found.Dir, defaultDir))
	if resolved, err := f.resolve(pid, found.Dir); err == nil {
		found.Dir = strings.TrimPrefix(resolved, f.path(pid, "root"))
	}
	if found.Server = cmp.Or(f.overrides.Server, found.Server); found.Server != "" {
		found.NoServer = nil
	}
	return found
}

// resolve returns the path by which this process reaches a file that another process names.
func (f *Finder) resolve(pid int, path string) (string, error) {
	if !filepath.IsAbs(path) {
		cwd, err := os.Readlink(f.path(pid, "cwd"))
		if err != nil {
			return "", err
		}
		path = filepath.Join(cwd, path)
	}
	return securejoin.SecureJoin(f.path(pid, "root"), path)
}

func (f *Finder) path(pid int, name string) string {
	return filepath.Join(f.procDir, strconv.Itoa(pid), name)
}

// flagValue gives the last value of --name. The kubelet takes "_" for "-" in a flag's name.
func flagValue(args []string, name string) string {
	var value string
	for i, arg := range args {
		flag, inline, hasValue := strings.Cut(arg, "=")
		switch {
		case strings.ReplaceAll(flag, "_", "-") != "--"+name:
		case hasValue:
			value = inline
		case i+1 < len(args):
			value = args[i+1]
		}
	}
	return value
}
