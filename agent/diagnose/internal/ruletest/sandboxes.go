package ruletest

import "github.com/nodesleuth/nodesleuth/probes/facts"

// AtSandbox adds a pod that has its volumes, and neither a process nor a network.
func (s *Scene) AtSandbox(name string) *facts.Pod {
	pod := s.Pod(name)
	pod.Next = facts.Container{Name: "app"}
	s.Mounts.Progress[pod.DirUID] = facts.PodProgress{Sandbox: true}
	if s.Sandboxes == nil {
		s.Sandboxes = map[string]facts.SandboxState{}
	}
	s.Sandboxes[pod.DirUID], s.CNI.HasCache = facts.SandboxState{Begun: Start, HasCgroup: true, Network: facts.NetworkDown}, true
	return pod
}

// SandboxFails adds a pod whose sandbox has failed with that error from first to last.
func (s *Scene) SandboxFails(name, text string, first, last int) *facts.Pod {
	s.Repeats(facts.Signal{Kind: facts.PodSyncFailed, Pod: Ref(name), Step: facts.CreatePodSandbox, Error: text}, first, last)
	return s.AtSandbox(name)
}

// Moment is the span of something that happened at a known time.
func Moment(seconds int) facts.Span { return facts.Span{First: At(seconds), Last: At(seconds)} }
