package golden

import (
	"io"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/render"
)

func (s *scene) replayPlugin() {
	if view, ok := load[cluster.Pod](s, "pod.json"); ok {
		view.Version, view.Agent = version.MustParseGeneric(view.Release), s.current(view.Agent)
		printReport(s, "pod", view.Report(), render.Pod)
	}
	if view, ok := load[cluster.Volume](s, "volume.json"); ok {
		view.Version = version.MustParseGeneric(view.Release)
		for i, node := range view.Nodes {
			view.Nodes[i].Agent = s.current(node.Agent)
		}
		printReport(s, "volume NAME", view.Report(), render.Volume)
	}
	if view, ok := load[cluster.Storage](s, "volumes.json"); ok {
		view.Version = version.MustParseGeneric(view.Release)
		for name, answer := range view.Agents {
			view.Agents[name] = s.current(answer)
		}
		printReport(s, "volume", view.Report(), render.Storage)
	}
	if view, ok := load[cluster.Fleet](s, "nodes.json"); ok {
		view.Version = version.MustParseGeneric(view.Release)
		printReport(s, "nodes", view.Report(), render.Fleet)
	}
	if view, ok := load[cluster.Pods](s, "pods.json"); ok {
		view.Version = version.MustParseGeneric(view.Release)
		printReport(s, "pods", view.Report(), render.Pods)
	}
	if view, ok := load[cluster.Workload](s, "workload.json"); ok {
		view.Version = version.MustParseGeneric(view.Release)
		printReport(s, "TYPE/NAME", view.Report(), render.Workload)
	}
	if view, ok := load[cluster.Node](s, "node.json"); ok {
		view.Version = version.MustParseGeneric(view.Release)
		printReport(s, "node NAME", view.Report(), render.Node)
	}
}

// current replaces a recorded answer with that of today's rules, if the scene has the snapshot of its node.
func (s *scene) current(recorded *api.Node) *api.Node {
	if recorded != nil && s.agent != nil && recorded.Node == s.agent.Node {
		return s.agent
	}
	return recorded
}

func printReport[Report any](s *scene, command string, report Report, write func(io.Writer, render.Format, Report) error) {
	s.section("kubectl sleuth " + command)
	s.exit(write(&s.out, render.Text, report))
	s.section("kubectl sleuth " + command + " -o json")
	s.must(render.WriteJSON(&s.out, report))
}
