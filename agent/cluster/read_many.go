package cluster

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
)

const (
	// maxGets is how many objects of a kind are read one by one. More cost less as a list.
	maxGets        = 20
	requestsAtOnce = 8
)

// A key names an object. It has no namespace for one of the cluster.
type key = types.NamespacedName

// getAll gives a result for each key, with few requests however many there are.
func getAll[T any, P interface {
	*T
	metav1.Object
}](r *reader, kind resource, keys []key) map[key]Object[T] {
	found, wanted := map[key]Object[T]{}, map[key]bool{}
	for _, k := range keys {
		wanted[k] = true
	}
	// Only a current list can show that an object does not exist.
	for _, current := range []bool{false, true} {
		if len(wanted) <= maxGets {
			break
		}
		listed := list(r, query{resource: kind, namespace: sharedNamespace(keys), atOnce: true, current: current}, func(item *T) bool {
			object := P(item)
			object.SetManagedFields(nil)
			if k := (key{Namespace: object.GetNamespace(), Name: object.GetName()}); wanted[k] {
				found[k] = known(item)
				delete(wanted, k)
			}
			return false
		})
		if current || !listed.Known {
			for k := range wanted {
				found[k] = Object[T]{Known: listed.Known}
			}
			return found
		}
	}

	rest := slices.Collect(maps.Keys(wanted))
	results, errs := make([]Object[T], len(rest)), make([]error, len(rest))
	workqueue.ParallelizeUntil(r.ctx, requestsAtOnce, len(rest), func(i int) { results[i], errs[i] = tryGet[T](r, kind, rest[i].Namespace, rest[i].Name) })
	for i, k := range rest {
		if found[k] = results[i]; errs[i] != nil {
			r.miss(kind.plural, errs[i])
		}
	}
	return found
}

// sharedNamespace is empty unless all the keys have the same.
func sharedNamespace(keys []key) string {
	if slices.ContainsFunc(keys, func(k key) bool { return k.Namespace != keys[0].Namespace }) {
		return ""
	}
	return keys[0].Namespace
}
