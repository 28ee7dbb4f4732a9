package claims

import (
	"encoding/json"
	"hash/maphash"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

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
// so this takes a list of all, from the apiserver's cache. One list serves every pod that was admitted before it.
func (p *pass) attachedNodes(pod facts.Pod, csi *corev1.CSIPersistentVolumeSource) (nodes []string, known bool) {
	index, read := getWith(p, url.URL{Path: storageAPI + "volumeattachments", RawQuery: "resourceVersion=0"}, pod.Admitted, decodeAttachments)
	if index == nil || read.Before(pod.Admitted) {
		return nil, false
	}
	for node := range index.nodes {
		if index.names[maphash.String(nameSeed, objects.AttachmentName(csi, node))] {
			nodes = append(nodes, node)
		}
	}
	slices.Sort(nodes)
	return nodes, true
}
