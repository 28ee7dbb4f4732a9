package golden

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"unicode"
)

// unread are the bulky fields of Kubernetes' objects that nothing here reads.
var unread = []string{"managedFields", "images", "nodeInfo", "allocatable", "runtimeHandlers", "kubectl.kubernetes.io/last-applied-configuration"}

// compact drops those, and the fields of our own types that are zero. The value that it decodes to stays the same.
func compact(content []byte) ([]byte, error) {
	decoder := json.NewDecoder(bytes.NewReader(content))
	decoder.UseNumber()
	var tree any
	if err := decoder.Decode(&tree); err != nil {
		return nil, err
	}
	prune(tree)
	content, err := json.Marshal(tree)
	return append(content, '\n'), err
}

func prune(node any) (isZero bool) {
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			prune(item)
		}
		return false
	case map[string]any:
		// Only our own fields start with a capital. In Kubernetes' and in a map, a zero can differ from nothing.
		maps.DeleteFunc(node, func(key string, value any) bool {
			return slices.Contains(unread, key) || (prune(value) && key != "" && unicode.IsUpper(rune(key[0])))
		})
		return len(node) == 0
	default:
		return slices.Contains([]any{nil, false, "", json.Number("0"), "0001-01-01T00:00:00Z"}, node)
	}
}
