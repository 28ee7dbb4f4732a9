package claims

import (
	"encoding/json"
	"hash/crc32"
	"hash/maphash"
	"net/url"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

const (
	// searchAfter spares the apiserver a list of every VolumeAttachment for each pod of an ordinary drain.
	// When pods wait on all nodes, their lists are spread over searchSpread, and end before any condition is due.
	searchAfter, searchSpread = time.Minute, 45 * time.Second
	// searchGap is the least time between two lists of one agent.
	searchGap = 5 * time.Minute
)

// searchDelay is how long a pod on the node waits before its agent lists the VolumeAttachments.
func searchDelay(node string) time.Duration {
	return searchAfter + (time.Duration(crc32.ChecksumIEEE([]byte(node))) * time.Millisecond % searchSpread).Truncate(time.Second)
}

// eachItem decodes a list one item at a time, so that a long one takes no more memory than a short one.
func eachItem[T any](body *json.Decoder, use func(*T)) error {
	if _, err := body.Token(); err != nil {
		return err
	}
	for body.More() {
		key, err := body.Token()
		if err != nil {
			return err
		}
		if key != "items" {
			if err := body.Decode(new(json.RawMessage)); err != nil {
				return err
			}
			continue
		}
		if _, err := body.Token(); err != nil { // The bracket, or null.
			return err
		}
		for body.More() {
			item := new(T)
			if err := body.Decode(item); err != nil {
				return err
			}
			use(item)
		}
		break
	}
	// More is false at a read error too.
	_, err := body.Token()
	return err
}

// attachmentIndex is what is kept of every VolumeAttachment in the cluster: a few bytes each.
type attachmentIndex struct {
	nodes map[string]bool
	names map[uint64]bool
}

var nameSeed = maphash.MakeSeed()

func decodeAttachments(body *json.Decoder, index *attachmentIndex) error {
	type item struct {
		Metadata struct {
			Name string `json:"name"`
		} `json:"metadata"`
		Spec struct {
			NodeName string `json:"nodeName"`
		} `json:"spec"`
	}
	index.nodes, index.names = map[string]bool{}, map[uint64]bool{}
	return eachItem(body, func(a *item) {
		index.nodes[a.Spec.NodeName], index.names[maphash.String(nameSeed, a.Metadata.Name)] = true, true
	})
}

// attachedNodes finds the nodes to which a volume has a VolumeAttachment. The API cannot select them,
// so this takes a list of all, from the apiserver's cache. One list is complete for every pod that was admitted before it.
// For a later pod it still gives the likely nodes, until the next list is due.
func (p *pass) attachedNodes(pod facts.Pod, csi *corev1.CSIPersistentVolumeSource) (nodes []string, complete bool) {
	freshAfter := pod.Admitted
	if due := p.now.Add(-searchGap); due.Before(freshAfter) {
		freshAfter = due
	}
	index, read := getWith(p, url.URL{Path: storageAPI + "volumeattachments", RawQuery: "resourceVersion=0"}, freshAfter, decodeAttachments)
	if index == nil {
		return nil, false
	}
	for node := range index.nodes {
		if index.names[maphash.String(nameSeed, objects.AttachmentName(csi, node))] {
			nodes = append(nodes, node)
		}
	}
	slices.Sort(nodes)
	return nodes, !read.Before(pod.Admitted)
}
