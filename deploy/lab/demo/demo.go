// Package demo shows nodesleuth at work on one incident.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

const authCondition = "KubeletAuthProblem"

var (
	conditionsSection = regexp.MustCompile(`(?m)^Conditions:\n(?: .*\n)+`)
	eventsSection     = regexp.MustCompile(`(?m)^Events:.*\n(?: .*\n)*`)
	// relevantLine matches the sections' headings, Ready, the incident's condition, and the Events from nodesleuth.
	relevantLine = regexp.MustCompile(`(?m)^(?:\S.*|  (?:Type|----|Ready|` + authCondition + `) .*|  (?:Normal|Warning) .*  nodesleuth  .*)\n`)
)

// Run makes the Node authorizer lag on a worker that has the agent, and shows the finding being raised and cleared.
// plugin is the absolute path of kubectl-sleuth.
func Run(ctx context.Context, w *cluster.Worker, plugin string, out io.Writer) error {
	c := w.Cluster
	await := func(status corev1.ConditionStatus) error {
		return lab.Await(ctx, func(ctx context.Context) error { return w.Expect(ctx, authCondition, status) })
	}
	if err := await(corev1.ConditionFalse); err != nil {
		return err
	}
	undo, err := fault.LagAuthorizer(ctx, w)
	if err != nil {
		return err
	}
	c.Announce("Creating two pods. They get stuck, on a node that stays Ready; the condition follows in a minute")
	if err := w.StartClients(ctx); err != nil {
		return err
	}
	if err := await(corev1.ConditionTrue); err != nil {
		return err
	}
	if err := show(ctx, w, "NodeAuthorizerLag", out); err != nil {
		return err
	}

	if err := ask(ctx, c, plugin, out, "pods", "--all-namespaces"); err != nil {
		return err
	}

	c.Announce("Letting the second apiserver catch up. The kubelet's own backoff can hold the pods for two more minutes")
	if err := undo(ctx); err != nil {
		return err
	}
	for _, pod := range []string{"db-0", "web-0"} {
		if err := c.AwaitRunning(ctx, w.Name, pod); err != nil {
			return err
		}
	}
	if err := await(corev1.ConditionFalse); err != nil {
		return err
	}
	return show(ctx, w, "Resolved", out)
}

// show prints the pods and the Node, once the Node has an Event with the reason.
func show(ctx context.Context, w *cluster.Worker, reason string, out io.Writer) error {
	var node string
	if err := lab.Await(ctx, func(ctx context.Context) (err error) {
		node, err = w.Cluster.Kubectl(ctx, "describe", "node", w.Name)
		if err == nil && !regexp.MustCompile(`(?m)^  \w+ +`+reason+` `).MatchString(eventsSection.FindString(node)) {
			return fmt.Errorf("kubectl describe node shows no Event %s", reason)
		}
		return err
	}); err != nil {
		return err
	}
	pods, err := w.Cluster.Kubectl(ctx, "get", "pods", "--namespace", w.Name)
	if err != nil {
		return err
	}
	text := fmt.Sprintf("\n$ kubectl get pods --namespace %s\n%s\n$ kubectl describe node %[1]s    # an excerpt\n", w.Name, pods)
	_, err = fmt.Fprintln(out, text+excerpt(node))
	return err
}

// excerpt gives the lines of kubectl describe node that bear on the incident.
func excerpt(node string) string {
	return strings.Join(relevantLine.FindAllString(conditionsSection.FindString(node)+eventsSection.FindString(node), -1), "")
}

// ask prints the plugin's answer. Its exit status is 1 if it has a finding.
func ask(ctx context.Context, c *cluster.Cluster, plugin string, out io.Writer, args ...string) error {
	answer, err := c.Control.Run(ctx, append([]string{plugin}, args...)...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 {
		return errors.Join(errors.New("kubectl sleuth has no finding"), err)
	}
	_, err = fmt.Fprintf(out, "$ kubectl sleuth %s\n%s\n", strings.Join(args, " "), answer)
	return err
}
