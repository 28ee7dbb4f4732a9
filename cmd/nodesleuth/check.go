package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/nodesleuth/nodesleuth/agent"
	"github.com/nodesleuth/nodesleuth/agent/state"
	"github.com/nodesleuth/nodesleuth/cmd/internal/answer"
)

// podHostRoot is where the manifest mounts the host. kubectl exec does not pass on the agent's flags.
const podHostRoot = "/host"

func newCheckCommand() *cobra.Command {
	var options agent.Options
	var format answer.Format
	var watch bool
	var apiserver string
	var settings configFile
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Look at this node once, or watch connects to an apiserver",
		Long: "Print this node's findings, each probe's health, and its volumes. Run it as root on the host, or in the agent's pod.\n" +
			"It writes nothing to the cluster, and needs no apiserver. With --watch, print connects that hang, on any Linux host.\n\n" +
			"Exit status: 0 nothing found, 1 findings, 2 could not run or could not see.",
		Example: "  sudo nodesleuth check\n  sudo nodesleuth check --watch --apiserver api.example.com:6443",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if options.Config, err = settings.load(); err != nil {
				return err
			}
			if _, err := os.Stat(podHostRoot + "/proc/1"); err == nil && !cmd.Flags().Changed("host-root") {
				options.HostRoot = podHostRoot
			}
			if err := complete(&options); err != nil {
				return err
			}
			switch {
			case watch && apiserver == "":
				return errors.New("--watch needs --apiserver, the address to watch")
			case watch:
				return watchConnects(cmd.Context(), cmd.OutOrStdout(), format, options.HostRoot, apiserver)
			case apiserver != "":
				return errors.New("--apiserver goes with --watch; to give the kubelet's address, use --kubelet-apiserver")
			}
			klog.SetLogger(logr.Discard()) // What matters of it is in the probes' health.
			checked, err := agent.Check(cmd.Context(), options)
			if err != nil {
				return err
			}
			return printChecked(cmd.OutOrStdout(), format, checked)
		},
	}
	addNodeFlags(cmd, &options)
	settings.addFlag(cmd)
	format.AddFlag(cmd)
	cmd.Flags().BoolVar(&watch, "watch", false, "print connects to --apiserver that hang, until Ctrl-C")
	cmd.Flags().StringVar(&apiserver, "apiserver", "", "the `address` to watch: a URL or HOST:PORT")
	return cmd
}

func printChecked(out io.Writer, format answer.Format, checked agent.Checked) (err error) {
	if format == answer.JSON {
		err = answer.WriteJSON(out, checked)
	} else {
		page := answer.NewPage(out)
		describeChecked(page, checked)
		err = page.Flush()
	}
	if err == nil && checked.Blind && len(checked.Findings) == 0 {
		return errors.New("nothing was found, but not everything could be seen")
	}
	return cmp.Or(err, answer.Outcome(len(checked.Findings)))
}

func describeChecked(page *answer.Page, checked agent.Checked) {
	switch name := checked.Node.Node; {
	case len(checked.Findings) > 0:
		for _, finding := range checked.Findings {
			page.Finding(finding)
		}
	case checked.Blind:
		page.Line(answer.Careful, fmt.Sprintf("Cannot tell whether %s is healthy: see what was not checked, and which probes are blind.", name))
	case len(checked.Unchecked) > 0:
		page.Line(answer.Good, fmt.Sprintf("No problem found on %s, in what could be checked.", name))
	default:
		page.Line(answer.Good, fmt.Sprintf("No problem found on %s.", name))
	}

	var gaps []string
	for _, gap := range checked.Unchecked {
		reasons := make([]string, len(gap.Reasons))
		for i, reason := range gap.Reasons {
			reasons[i] = string(reason)
		}
		gaps = append(gaps, strings.Join(reasons, ", ")+": "+gap.Because)
	}
	page.List(answer.Careful, "Not checked", gaps)

	var probes []answer.Row
	for _, probe := range checked.Probes {
		switch {
		case probe.Working:
			probes = append(probes, answer.Row{Cells: []string{probe.Name, "works"}})
		case probe.Off:
			probes = append(probes, answer.Row{Cells: []string{probe.Name, "off: " + probe.Failure}})
		default:
			probes = append(probes, answer.Row{Tone: answer.Careful, Cells: []string{probe.Name, "blind: " + probe.Failure}})
		}
	}
	page.Table([]string{"PROBE", "HEALTH"}, probes)
	if len(checked.Volumes) > 0 {
		page.Table([]string{"VOLUME", "POD", "DEVICE", "STATE"}, volumeRows(checked.Volumes))
	}
}

func volumeRows(volumes []state.Volume) (rows []answer.Row) {
	for _, volume := range volumes {
		tone, status := answer.Plain, volume.State
		if volume.ReadOnly {
			status += " read-only"
		}
		if volume.Problem != "" {
			tone, status = answer.Bad, status+", "+volume.Problem
		}
		rows = append(rows, answer.Row{Tone: tone, Cells: []string{volume.Name, cmp.Or(volume.Pod, volume.PodUID, "-"), cmp.Or(volume.Device, "-"), status}})
	}
	return rows
}
