package golden

import (
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster/gather"
	"github.com/nodesleuth/nodesleuth/agent/cluster/judge"
	"github.com/nodesleuth/nodesleuth/agent/render"
	"github.com/nodesleuth/nodesleuth/agent/render/show"
)

func (s *scene) replayPlugin() {
	var j judge.Judge
	if view, ok := load[gather.Pod](s, "pod.json"); ok {
		view.Version, view.Agent = version.MustParseGeneric(view.Release), s.current(view.Agent)
		report := j.Pod(view)
		outcome := render.Outcome(len(report.Findings))
		if report.CannotTell() {
			outcome = render.ErrUnverified
		}
		printReport(s, "pod", report, show.Pod, outcome)
	}
	if view, ok := load[gather.Volume](s, "volume.json"); ok {
		view.Version = version.MustParseGeneric(view.Release)
		for i, node := range view.Nodes {
			view.Nodes[i].Agent = s.current(node.Agent)
		}
		report := j.Volume(view)
		printReport(s, "volume NAME", report, show.Volume, render.Outcome(len(report.Findings)))
	}
	if view, ok := load[gather.Storage](s, "volumes.json"); ok {
		view.Version = version.MustParseGeneric(view.Release)
		for name, answer := range view.Agents {
			view.Agents[name] = s.current(answer)
		}
		report := j.Storage(view)
		printReport(s, "volume", report, show.Storage, render.Outcome(len(report.Findings)))
	}
	if view, ok := load[gather.Fleet](s, "nodes.json"); ok {
		view.Version = version.MustParseGeneric(view.Release)
		report := j.Fleet(view)
		printReport(s, "nodes", report, show.Fleet, render.Outcome(len(report.Findings)))
	}
}

// current replaces a recorded answer with that of today's rules, if the scene has the snapshot of its node.
func (s *scene) current(recorded *api.Node) *api.Node {
	if recorded != nil && s.agent != nil && recorded.Node == s.agent.Node {
		return s.agent
	}
	return recorded
}

func printReport[Report any](s *scene, command string, report Report, text func(*render.Page, Report), outcome error) {
	s.section("kubectl sleuth " + command)
	page := render.NewPage(&s.out)
	text(page, report)
	s.must(page.Flush())
	s.exit(outcome)
	s.section("kubectl sleuth " + command + " -o json")
	s.must(render.WriteJSON(&s.out, report))
}
