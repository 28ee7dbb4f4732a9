package signing

import (
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// KeysAnnotation is where a Node lists its agents' public keys.
const KeysAnnotation = "nodesleuth.io/keys"

const (
	// keepFor is how long a replaced key stays listed. It is longer than the plugin uses the Events that the key signed.
	keepFor = time.Hour
	// maxKeys covers half an hour of a crash loop, and fits the admission policy's bound on the annotation.
	maxKeys     = 40
	listVersion = 1
)

// keyList is the annotation's value. It has the oldest key first.
type keyList struct {
	Version int         `json:"version"`
	Keys    []listedKey `json:"keys"`
}

type listedKey struct {
	Key   string    `json:"key"`
	Since time.Time `json:"since"`
}

// Trusted is the keys that one Node lists. The zero value trusts none.
type Trusted struct {
	node string
	keys []listedKey
}

// TrustedBy returns the keys that the Node lists, or none if its annotation cannot be read.
func TrustedBy(node *corev1.Node) Trusted {
	var list keyList
	if json.Unmarshal([]byte(node.Annotations[KeysAnnotation]), &list) != nil || list.Version != listVersion {
		list.Keys = nil
	}
	return Trusted{node: node.Name, keys: list.Keys}
}

func (t Trusted) lists(public string) bool {
	return slices.ContainsFunc(t.keys, func(listed listedKey) bool { return listed.Key == public })
}

// With gives the value of KeysAnnotation that lists key, and no key that was replaced long before now.
func (t Trusted) With(key *Key, now time.Time) string {
	own := key.public()
	var kept []listedKey
	for i, listed := range t.keys {
		if listed.Key == own || i == len(t.keys)-1 || now.Sub(t.keys[i+1].Since) < keepFor {
			kept = append(kept, listed)
		}
	}
	if !t.lists(own) {
		kept = append(kept[max(0, len(kept)-maxKeys+1):], listedKey{Key: own, Since: now.UTC().Truncate(time.Second)})
	}
	value, _ := json.Marshal(keyList{Version: listVersion, Keys: kept}) // Each time is now, or was read from JSON.
	return string(value)
}
