// Package golden holds scenes that were recorded from real clusters, and all that nodesleuth says of each.
// A change to the output shows as a diff of testdata/SCENE/want.txt, so that it is always a decision.
//
// A scene is a directory with any of these files:
//
//	snapshot.json  the agent's facts, for its Events and conditions and for check
//	kubelet.log    the kubelet's latest errors, for analyze
//	pod.json, volume.json, volumes.json, nodes.json  what one command of kubectl sleuth read
//
// To accept a change, run go test ./deploy/golden -update. To add a scene, run a cluster test with
// -scenes DIR, copy a directory from there into testdata, and run -update.
package golden
