//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

const cgroupRoot = "/sys/fs/cgroup"

// container is one run of a pod's only container. Its cgroups account for all of its processes, and for those that have ended.
type container struct {
	host       *host.Host
	metricsURL string
	// The two are one directory with cgroup v2.
	cpuDir, memoryDir string
}

func findContainer(h *host.Host, pod corev1.Pod, metricsURL string) (*container, error) {
	statuses := pod.Status.ContainerStatuses
	if len(statuses) != 1 || statuses[0].State.Running == nil {
		return nil, fmt.Errorf("pod %s is not running: %+v", pod.Name, statuses)
	}
	_, id, _ := strings.Cut(statuses[0].ContainerID, "://")
	processes, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	for _, process := range processes {
		groups, _ := process.Cgroups() // It may have ended.
		dirOf := func(controller string) string {
			for _, group := range groups {
				if filepath.Base(group.Path) == id && slices.Contains(group.Controllers, controller) {
					return filepath.Join(cgroupRoot, controller, group.Path)
				}
			}
			if len(groups) == 1 && filepath.Base(groups[0].Path) == id {
				return filepath.Join(cgroupRoot, groups[0].Path)
			}
			return ""
		}
		if c := (&container{h, metricsURL, dirOf("cpuacct"), dirOf("memory")}); c.cpuDir != "" && c.memoryDir != "" {
			return c, nil
		}
	}
	return nil, fmt.Errorf("pod %s has no process", pod.Name)
}

func (c *container) isV2() bool { return c.cpuDir == c.memoryDir }

// cpu is user and system time so far.
func (c *container) cpu() (time.Duration, error) {
	if c.isV2() {
		micros, err := readNumber(c.cpuDir, "cpu.stat", "usage_usec ")
		return time.Duration(micros) * time.Microsecond, err
	}
	nanos, err := readNumber(c.cpuDir, "cpuacct.usage", "")
	return time.Duration(nanos), err
}

// peakMemory is the most that has counted against the limit.
func (c *container) peakMemory() (float64, error) {
	if c.isV2() {
		return readNumber(c.memoryDir, "memory.peak", "")
	}
	return readNumber(c.memoryDir, "memory.max_usage_in_bytes", "")
}

func (c *container) memoryLimit() (float64, error) {
	if c.isV2() {
		return readNumber(c.memoryDir, "memory.max", "")
	}
	return readNumber(c.memoryDir, "memory.limit_in_bytes", "")
}

// pids are sorted.
func (c *container) pids() ([]string, error) {
	content, err := os.ReadFile(filepath.Join(c.memoryDir, "cgroup.procs"))
	if err != nil || len(content) == 0 {
		return nil, fmt.Errorf("the container in %s has ended", c.memoryDir)
	}
	return slices.Sorted(strings.FieldsSeq(string(content))), nil
}

// pss is in bytes.
func (c *container) pss() (total float64, err error) {
	pids, err := c.pids()
	if err != nil {
		return 0, err
	}
	for _, pid := range pids {
		kibibytes, err := readNumber("/proc/"+pid, "smaps_rollup", "Pss:")
		if err != nil {
			return 0, err
		}
		total += kibibytes * 1024
	}
	return total, nil
}

// metrics is a page in Prometheus's text format.
type metrics string

func (c *container) scrape(ctx context.Context) (metrics, error) {
	page, err := c.host.Run(ctx, "busybox", "wget", "-q", "-Y", "off", "-O", "-", c.metricsURL)
	return metrics(page), err
}

// value takes a sample's name, with its labels as the page has them.
func (m metrics) value(sample string) (float64, error) { return numberAfter(string(m), sample+" ") }

func (c *container) metric(ctx context.Context, sample string) (float64, error) {
	page, err := c.scrape(ctx)
	if err != nil {
		return 0, err
	}
	return page.value(sample)
}

func readNumber(dir, file, label string) (float64, error) {
	content, err := os.ReadFile(filepath.Join(dir, file))
	if err != nil {
		return 0, err
	}
	return numberAfter(string(content), label)
}

// numberAfter reads the first line that starts with label.
func numberAfter(text, label string) (float64, error) {
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, label); ok {
			number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			return strconv.ParseFloat(number, 64)
		}
	}
	return 0, fmt.Errorf("no line starts with %q", label)
}
