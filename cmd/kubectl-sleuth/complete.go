package main

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// completionTimeout keeps a dead apiserver from freezing the shell.
const completionTimeout = 5 * time.Second

func (o *options) completeNames(kinds ...kind) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
		client, namespace, err := o.connect()
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		for _, k := range kinds {
			if k.namespaced {
				names = append(names, client.Names(ctx, string(k.resource), namespace, prefix)...)
			} else {
				names = append(names, client.Names(ctx, string(k.resource), "", prefix)...)
			}
		}
		return printable(names), cobra.ShellCompDirectiveNoFileComp
	}
}

// completeTypeAndName is for the root, whose commands cobra offers by itself.
func (o *options) completeTypeAndName(cmd *cobra.Command, args []string, prefix string) (words []string, _ cobra.ShellCompDirective) {
	word, name, hasName := strings.Cut(prefix, "/")
	if len(args) == 1 && !hasName {
		word, name = args[0], prefix
	}
	switch k, ok := kindCalled(word); {
	case ok && len(args) == 1 && !hasName:
		return o.completeNames(k)(cmd, nil, name)
	case ok && len(args) == 0 && hasName:
		names, directive := o.completeNames(k)(cmd, nil, name)
		for _, name := range names {
			words = append(words, word+"/"+name)
		}
		return words, directive
	case len(args) == 0 && prefix != "":
		// Short names such as sts are the start of no command.
		for _, k := range workloads {
			if strings.HasPrefix(k.short, prefix) && !strings.HasPrefix(k.singular(), prefix) {
				words = append(words, k.short)
			}
		}
	}
	return words, cobra.ShellCompDirectiveNoFileComp
}

// printable leaves out a name that a terminal would obey. To escape it would complete another name.
func printable(names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return quote.Escape(name) != name })
}

func firstArgument(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, prefix)
	}
}

// completeFlags can fail only for a flag that does not exist.
func (o *options) completeFlags(root *cobra.Command) {
	cobra.CheckErr(root.RegisterFlagCompletionFunc("namespace", o.completeNames(namespaces)))
	cobra.CheckErr(root.RegisterFlagCompletionFunc("agent-namespace", o.completeNames(namespaces)))
	cobra.CheckErr(root.RegisterFlagCompletionFunc("context", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		config, _ := o.kubectl.ToRawKubeConfigLoader().RawConfig() // One that cannot be read has no contexts.
		return printable(slices.Sorted(maps.Keys(config.Contexts))), cobra.ShellCompDirectiveNoFileComp
	}))
}
