package resources

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// mountLimit counts the kubelet's mounts by directory. It keeps none of them, since there may be 100,000.
func (h *host) mountLimit() ([]facts.Limit, error) {
	file, err := os.Open(h.mountNamespace().Path("mountinfo"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	var total uint64
	counts, pods := map[string]uint64{}, filepath.Join(h.kubelet.Dir, "pods")+"/"
	if _, err := mountinfo.GetMountsFromReader(file, func(mount *mountinfo.Info) (skip, stop bool) {
		dir := topDirs(mount.Mountpoint)
		if rest, ok := strings.CutPrefix(mount.Mountpoint, pods); ok {
			uid, _, _ := strings.Cut(rest, "/")
			dir = pods + uid
		}
		total++
		counts[dir]++
		return true, false
	}); err != nil {
		return nil, err
	}
	limit, err := h.sysctl(facts.MountLimit, "fs.mount-max", total)
	if os.IsNotExist(err) { // The limit came with Linux 4.9.
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return reached(func(facts.Limit) facts.LimitUser {
		dir, used := largest(counts)
		user := facts.LimitUser{Used: used, Path: quote.Clean(dir)}
		if uid, ok := strings.CutPrefix(dir, pods); ok {
			user.PodDirUID = quote.Clean(uid)
		}
		return user
	}, limit), nil
}
