package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/render"
)

// A question is the flags of the commands that explain something.
type question struct {
	*options
	format        render.Format
	watch         bool
	allNamespaces bool
	selector      string
	alsoNodes     []string
}

func (q *question) addFlags(cmd *cobra.Command) {
	q.format.AddFlag(cmd)
	cmd.Flags().BoolVarP(&q.watch, "watch", "w", false, "answer again whenever the answer changes, until Ctrl-C")
}

func (q *question) addSelectionFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&q.allNamespaces, "all-namespaces", "A", false, "list the stuck pods of all namespaces")
	cmd.Flags().StringVarP(&q.selector, "selector", "l", "", "list only the pods with these `labels`, such as app=db,tier!=cache")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("selector", cobra.NoFileCompletions))
}

func (q *question) addNodeFlag(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar(&q.alsoNodes, "node", nil, "also give a verdict on this `node`, which the API may no longer tie to the volume")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("node", q.completeNames(nodeNames)))
}

// takeTypes has the root take TYPE/NAME, and the spellings of TYPE that are no command.
func takeTypes(root *cobra.Command, o *options) {
	q := &question{options: o}
	q.addFlags(root)
	q.addSelectionFlags(root)
	q.addNodeFlag(root)
	root.Args, root.ValidArgsFunction = cobra.ArbitraryArgs, o.completeTypeAndName
	root.SuggestionsMinimumDistance = 2
	root.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		word, name, hasName := strings.Cut(args[0], "/")
		k, ok := kindCalled(word)
		switch {
		case !ok:
			return unknown(cmd, word)
		case len(args) > 2 || (hasName && len(args) > 1):
			return fmt.Errorf("give one object, as TYPE/NAME or TYPE NAME; see %s --help", cmd.CommandPath())
		case hasName:
			return q.explain(cmd, k, []string{name})
		default:
			return q.explain(cmd, k, args[1:])
		}
	}
}

func unknown(root *cobra.Command, word string) error {
	if slices.Contains([]string{"analyze", "check", "reasons", "remove-conditions"}, word) {
		return fmt.Errorf("%s is a command of the program nodesleuth, not of the plugin: run nodesleuth %[1]s", word)
	}
	var types []string
	for _, k := range explained {
		types = append(types, k.singular())
	}
	var hint string
	if near := root.SuggestionsFor(word); len(near) > 0 && word != "" {
		hint = " Did you mean " + strings.Join(near, " or ") + "?"
	} else if strings.Contains(word, "-") {
		hint = " If it is a name, put its type before it, as in pod/NAME."
	}
	return fmt.Errorf("unknown command or type %q.%s The types are %s; for the commands, see %s --help", word, hint, strings.Join(types, ", "), root.CommandPath())
}

// newKindCommand makes the command TYPE NAME. It answers to all of kubectl's names for the type.
func newKindCommand(q *question, k kind, use, short, example string) *cobra.Command {
	least := 1
	if k.isListed() {
		least = 0
	}
	cmd := &cobra.Command{
		Use: use, Short: short, Example: example, Aliases: k.names(),
		Args:              takes(least, 1, "one name"),
		ValidArgsFunction: firstArgument(q.completeNames(k)),
		RunE:              func(cmd *cobra.Command, args []string) error { return q.explain(cmd, k, args) },
	}
	cmd.Aliases = slices.DeleteFunc(cmd.Aliases, func(name string) bool { return name == cmd.Name() })
	q.addFlags(cmd)
	return cmd
}

func kindCommands(o *options) []*cobra.Command {
	q := &question{options: o}
	podsCommand := newKindCommand(q, pods, "pods [NAME]", "List all that is stuck by cause, or say why one pod is",
		"  kubectl sleuth pods --all-namespaces\n  kubectl sleuth pods --selector app=db --watch\n  kubectl sleuth pod db-0 --namespace shop")
	q.addSelectionFlags(podsCommand)
	commands := []*cobra.Command{
		podsCommand,
		newKindCommand(q, nodeNames, "nodes [NAME]", "Show the whole fleet by cause, or one node's findings, probes and what blocks its drain",
			"  kubectl sleuth nodes\n  kubectl sleuth node worker-1"),
	}
	for _, k := range workloads {
		commands = append(commands, newKindCommand(q, k, k.singular()+" NAME", "Say why a "+k.singular()+"'s pods are stuck, or are not created",
			"  kubectl sleuth "+k.short+"/db --namespace shop"))
	}
	claim := newKindCommand(q, claims, "pvc NAME", "Say why a claim is not bound, and who holds its volume", "  kubectl sleuth pvc/data-db-0 --namespace shop")
	volume := newKindCommand(q, volumes, "pv NAME", "Say who holds a PersistentVolume, and whether a detach is safe", "  kubectl sleuth pv/pvc-0a1b2c3d")
	q.addNodeFlag(claim)
	q.addNodeFlag(volume)
	return append(commands, claim, volume, newVolumeCommand(q))
}

func newVolumeCommand(q *question) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "volume [NAME]",
		Aliases: []string{"volumes"},
		Short:   "Say who holds a volume and whether a detach is safe, or list all that are stuck or at risk",
		Example: "  kubectl sleuth volume pvc-0a1b2c3d\n  kubectl sleuth volume pvc/data-db-0 --namespace shop\n  kubectl sleuth volume",
		Args:    takes(0, 1, "the name of one PersistentVolume or claim, or none"),

		ValidArgsFunction: firstArgument(q.completeNames(claims, volumes)),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 && len(q.alsoNodes) > 0 {
				return errors.New("--node needs the name of a volume")
			}
			client, namespace, err := q.connect()
			if err != nil {
				return err
			} else if len(args) == 0 {
				return answer(cmd, q, client.Storage, render.Storage)
			}
			return q.explainVolume(cmd, client, namespace, args[0])
		},
	}
	q.addFlags(cmd)
	q.addNodeFlag(cmd)
	return cmd
}

func (q *question) explainVolume(cmd *cobra.Command, client *cluster.Client, namespace, name string) error {
	return answer(cmd, q, func(ctx context.Context) (cluster.Volume, error) {
		return client.Volume(ctx, namespace, name, q.alsoNodes)
	}, render.Volume)
}

// explain answers for one object, or for all of the kind if names is empty.
func (q *question) explain(cmd *cobra.Command, k kind, names []string) error {
	switch listsPods := k == pods && len(names) == 0; {
	case (q.allNamespaces || q.selector != "") && !listsPods:
		return errors.New("--all-namespaces and --selector are for the list of pods, and go with no name: kubectl sleuth pods --all-namespaces")
	case len(q.alsoNodes) > 0 && k != claims && k != volumes:
		return errors.New("--node needs the name of a volume; for one node's pods, use kubectl sleuth node NAME")
	case len(names) == 0 && !k.isListed():
		return fmt.Errorf("%s takes one name; to list all that is stuck, use kubectl sleuth pods", k.singular())
	}
	var given, name string
	if len(names) > 0 {
		var err error
		if given, name, err = k.parse(names[0]); err != nil {
			return err
		}
	}
	client, namespace, err := q.connect()
	if err != nil {
		return err
	}
	switch namespace = cmp.Or(given, namespace); {
	case k == pods && name == "":
		selection := cluster.Selection{Namespace: namespace, AllNamespaces: q.allNamespaces, Selector: q.selector}
		return answer(cmd, q, func(ctx context.Context) (cluster.Pods, error) { return client.Pods(ctx, selection) }, render.Pods)
	case k == pods:
		return answer(cmd, q, func(ctx context.Context) (cluster.Pod, error) { return client.Pod(ctx, namespace, name) }, render.Pod)
	case k == nodeNames && name == "":
		return answer(cmd, q, client.Fleet, render.Fleet)
	case k == nodeNames:
		return answer(cmd, q, func(ctx context.Context) (cluster.Node, error) { return client.Node(ctx, namespace, name) }, render.Node)
	case k == claims, k == volumes:
		return q.explainVolume(cmd, client, namespace, k.short+"/"+name)
	default:
		return answer(cmd, q, func(ctx context.Context) (cluster.Workload, error) {
			return client.Workload(ctx, k.resource, namespace, name)
		}, render.Workload)
	}
}

func takes(least, most int, what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("%s takes %s; see %s --help", cmd.Name(), what, cmd.CommandPath())
		}
		return nil
	}
}
