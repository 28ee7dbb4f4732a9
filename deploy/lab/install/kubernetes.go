package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
)

// DefaultVersion is the Kubernetes version of the demo, and of most tests.
const DefaultVersion = "1.34.3"

var (
	kubernetesPrograms = []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl"}
	versionPattern     = regexp.MustCompile(`^v?(1\.(\d+)\.\d+)$`)
)

// Release is a folder with the programs of one Kubernetes version.
type Release struct {
	Dir     string
	Version string
	Minor   int
	// JSONLogs may be set before Start, to have the kubelets log JSON.
	JSONLogs bool
}

// Runnable returns an error if the release's kubelet cannot run on this machine with these options.
func (r Release) Runnable() error {
	if r.JSONLogs && r.Minor < 19 {
		return fmt.Errorf("a %s kubelet cannot log JSON: that came with 1.19", r.Version)
	}
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil && r.Minor < 19 {
		return fmt.Errorf("a %s kubelet needs cgroup v1: boot with systemd.unified_cgroup_hierarchy=0", r.Version)
	}
	return nil
}

// FindRelease gets a Kubernetes version, such as "1.34.3", from the first of:
//   - the folder in $NODESLEUTH_KUBERNETES_DIR, or its subfolder named after the version;
//   - conda-forge, if micromamba is installed;
//   - the official release downloads, or the mirror in $NODESLEUTH_KUBERNETES_MIRROR.
//
// What it fetches is kept in the user's cache directory.
func FindRelease(ctx context.Context, version string, progress io.Writer) (Release, error) {
	m := versionPattern.FindStringSubmatch(version)
	if m == nil {
		return Release{}, fmt.Errorf("%q is not a Kubernetes version such as %s", version, DefaultVersion)
	}
	release := Release{Version: m[1]}
	release.Minor, _ = strconv.Atoi(m[2]) // The pattern admits only digits.

	var err error
	if named := os.Getenv("NODESLEUTH_KUBERNETES_DIR"); named != "" {
		release.Dir, err = inFolder(ctx, named, release.Version)
	} else {
		release.Dir, err = inCache(ctx, release.Version, progress)
	}
	return release, err
}

func inFolder(ctx context.Context, named, version string) (string, error) {
	dir, err := filepath.Abs(named)
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(filepath.Join(dir, version)); err == nil {
		dir = filepath.Join(dir, version)
	}
	if err := hasPrograms(dir); err != nil {
		return "", fmt.Errorf("NODESLEUTH_KUBERNETES_DIR: %w", err)
	}
	out, err := exec.CommandContext(ctx, filepath.Join(dir, "kubelet"), "--version").Output()
	if err != nil {
		return "", fmt.Errorf("NODESLEUTH_KUBERNETES_DIR: cannot run the kubelet in %s: %w", dir, err)
	}
	if !regexp.MustCompile(`v` + regexp.QuoteMeta(version) + `\b`).Match(out) {
		return "", fmt.Errorf("NODESLEUTH_KUBERNETES_DIR: %s has %s, not %s; put that in the subfolder %[3]s", dir, strings.TrimSpace(string(out)), version)
	}
	return dir, nil
}

func hasPrograms(dir string) error {
	for _, program := range kubernetesPrograms {
		if _, err := exec.LookPath(filepath.Join(dir, program)); err != nil {
			return fmt.Errorf("%s has no executable %s", dir, program)
		}
	}
	return nil
}

// fetching keeps clusters that start side by side from each fetching the same release.
var fetching sync.Mutex

// inCache fills a scratch folder and then renames it, so that an interrupted download is never used.
func inCache(ctx context.Context, version string, progress io.Writer) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "nodesleuth")
	dir := filepath.Join(cache, "kubernetes-"+version)
	if hasPrograms(dir) == nil {
		return dir, nil
	}
	fetching.Lock()
	defer fetching.Unlock()
	if hasPrograms(dir) == nil {
		return dir, nil
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	scratch, err := os.MkdirTemp(cache, "partial-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(scratch) }()

	fetch := fromDownloads
	if _, err := exec.LookPath("micromamba"); err == nil {
		fetch = fromConda
	}
	programs := filepath.Join(scratch, "programs")
	if err := os.Mkdir(programs, 0o755); err != nil {
		return "", err
	}
	if err := fetch(ctx, version, programs, progress); err != nil {
		return "", fmt.Errorf("cannot get Kubernetes %s; to use your own programs, set NODESLEUTH_KUBERNETES_DIR: %w", version, err)
	}
	// Another lab may have got there first.
	if err := os.Rename(programs, dir); err != nil && hasPrograms(dir) != nil {
		return "", fmt.Errorf("remove %s, which is incomplete: %w", dir, err)
	}
	return dir, nil
}

func fromConda(ctx context.Context, version, dir string, progress io.Writer) error {
	lab.Announce(progress, "Installing Kubernetes %s from conda-forge (over 100 MB)", version)
	prefix := filepath.Join(filepath.Dir(dir), "env")
	cmd := exec.CommandContext(ctx, "micromamba", "create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge", "--no-deps",
		"--root-prefix="+filepath.Join(filepath.Dir(dir), "root"), "--prefix="+prefix,
		"kubernetes-server="+version, "kubernetes-node="+version, "kubernetes-client="+version)
	cmd.Env = append(os.Environ(), "MAMBA_REGISTER_ENVS=false", "CONDA_PKGS_DIRS="+filepath.Join(filepath.Dir(dir), "packages"))
	cmd.Stdout, cmd.Stderr = progress, progress
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("micromamba: %w", err)
	}
	var errs []error
	for _, program := range kubernetesPrograms {
		errs = append(errs, os.Rename(filepath.Join(prefix, "bin", program), filepath.Join(dir, program)))
	}
	return errors.Join(errs...)
}
