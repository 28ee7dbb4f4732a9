package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/render"
)

func newHistoryCommand(o *options) *cobra.Command {
	var format render.Format
	var node, since string
	cmd := &cobra.Command{
		Use:   "history [node/NAME | pod/NAME]",
		Short: "List the findings that have come and gone, on a node, for a pod or in the cluster",
		Long: "List the findings that the agents have recorded, also after their Events have expired. A pod need not exist any more.\n\n" +
			"Exit status: 0 nothing found, 1 findings, which may be over, 2 could not run, or nothing found and some agent could not be asked.",
		Example:           "  kubectl sleuth history --since 12h\n  kubectl sleuth history node/worker-1\n  kubectl sleuth history pod/db-0 --namespace shop",
		Args:              takes(0, 2, "node/NAME, pod/NAME, or nothing for the cluster"),
		ValidArgsFunction: o.completeHistory,
		RunE: func(cmd *cobra.Command, args []string) error {
			scope, err := historyScope(args, node, since, time.Now())
			if err != nil {
				return err
			}
			client, namespace, err := o.connect()
			if err != nil {
				return err
			}
			scope.Namespace = cmp.Or(scope.Namespace, namespace)
			view, err := client.History(cmd.Context(), scope)
			if err != nil {
				return err
			}
			return render.History(cmd.OutOrStdout(), format, view.Report())
		},
	}
	format.AddFlag(cmd)
	cmd.Flags().StringVar(&node, "node", "", "only the history of this `node`")
	cmd.Flags().StringVar(&since, "since", "", "only what had not ended by this `time`: 30m, 12h, 7d or 2030-01-02T03:04:05Z (default: all that is kept)")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("node", o.completeNames(nodeNames)))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("since", cobra.FixedCompletions([]string{"1h", "12h", "24h", "7d"}, cobra.ShellCompDirectiveNoFileComp|cobra.ShellCompDirectiveKeepOrder)))
	return cmd
}

// historyScope takes KIND/NAME or KIND NAME. A pod's name may have its namespace, as in a finding.
func historyScope(args []string, node, since string, now time.Time) (scope cluster.HistoryScope, err error) {
	if scope.Since, scope.Within, err = parseSince(since, now); err != nil {
		return scope, err
	}
	if len(args) > 0 {
		word, name, _ := strings.Cut(strings.Join(args, "/"), "/")
		switch k, _ := kindCalled(word); {
		case (k != pods && k != nodeNames) || name == "":
			return scope, fmt.Errorf("history takes node/NAME or pod/NAME, not %q", strings.Join(args, " "))
		case k == pods:
			if namespace, rest, ok := strings.Cut(name, "/"); ok {
				scope.Namespace, name, err = namespace, rest, checkRecordName("namespace", namespace)
			}
			scope.Pod, err = name, cmp.Or(err, checkRecordName("pod", name))
		case node != "" && node != name:
			return scope, fmt.Errorf("node/%s and --node %s differ; give one of them", name, node)
		default:
			node = name
		}
	}
	if scope.Node = node; node != "" {
		err = cmp.Or(err, checkRecordName("node", node))
	}
	return scope, err
}

// parseSince returns a time, or a length of time. To those that kubectl logs takes, it adds whole days.
func parseSince(text string, now time.Time) (since time.Time, within time.Duration, err error) {
	const day, maxDays = 24 * time.Hour, 36500
	if text == "" {
		return since, 0, nil
	}
	if since, err = time.Parse(time.RFC3339, text); err == nil {
		if since.After(now) {
			return since, 0, errors.New("--since " + text + " is in the future")
		}
		return since, 0, nil
	}
	if days, err := strconv.Atoi(strings.TrimSuffix(text, "d")); err == nil && strings.HasSuffix(text, "d") && days > 0 && days <= maxDays {
		return since, time.Duration(days) * day, nil
	}
	if within, err = time.ParseDuration(text); err != nil || within <= 0 {
		return since, 0, fmt.Errorf("--since %s: give a length of time such as 30m, 12h or 7d, or a time with its zone such as %s", text, now.UTC().Format(time.RFC3339))
	}
	return since, within, nil
}

func (o *options) completeHistory(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	word, _, hasName := strings.Cut(strings.Join(append(slices.Clip(args), prefix), "/"), "/")
	if !hasName {
		kinds := slices.DeleteFunc([]string{"node/", "pod/"}, func(kind string) bool { return !strings.HasPrefix(kind, prefix) })
		return kinds, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
	} else if k, _ := kindCalled(word); k != pods && k != nodeNames {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return o.completeTypeAndName(cmd, args, prefix)
}
