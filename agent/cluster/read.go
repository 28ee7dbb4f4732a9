package cluster

import (
	"encoding/json"
	"maps"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Object is the result of reading one object.
type Object[T any] struct {
	// Value is nil if it does not exist, or is not Known.
	Value *T
	Known bool
}

// Missing reports whether the object is known not to exist.
func (o Object[T]) Missing() bool { return o.Known && o.Value == nil }

func (o Object[T]) presence() facts.Presence {
	switch {
	case o.Value != nil:
		return facts.Present
	case o.Known:
		return facts.Absent
	default:
		return facts.NotRead
	}
}

func known[T any](value *T) Object[T] { return Object[T]{Value: value, Known: true} }

// List is the result of reading a list. One that is not Known may have some of its items.
type List[T any] struct {
	Items []T
	Known bool
}

// A resource is a kind of object, and the API paths that may serve it, the newest first.
type resource struct {
	name, plural string
	apis         []string
}

var (
	core    = []string{"/api/v1"}
	storage = []string{"/apis/storage.k8s.io/v1"}
	apps    = []string{"/apis/apps/v1"}

	podResource        = resource{"pods", "Pods", core}
	namespaceResource  = resource{"namespaces", "Namespaces", core}
	nodeResource       = resource{"nodes", "Nodes", core}
	eventResource      = resource{"events", "Events", core}
	claimResource      = resource{"persistentvolumeclaims", "Claims", core}
	volumeResource     = resource{"persistentvolumes", "PersistentVolumes", core}
	classResource      = resource{"storageclasses", "StorageClasses", storage}
	attachmentResource = resource{"volumeattachments", "VolumeAttachments", storage}
	leaseResource      = resource{"leases", "Leases", []string{"/apis/coordination.k8s.io/v1"}}
	// The betas have the fields that are read here, and are all that there is before 1.18 and 1.21.
	driverResource = resource{"csidrivers", "CSIDrivers", []string{storage[0], "/apis/storage.k8s.io/v1beta1"}}
	budgetResource = resource{"poddisruptionbudgets", "PodDisruptionBudgets", []string{"/apis/policy/v1", "/apis/policy/v1beta1"}}
)

// A query selects from a resource. An empty namespace means all, or none.
type query struct {
	resource
	namespace      string
	fields, labels string
	// atOnce asks for pages as large as the largest cluster, from the apiserver's cache.
	atOnce bool
	// current is for an atOnce list that must not come from a cache that is behind.
	current bool
}

const (
	pageSize      = "500"
	largePageSize = "5000"
)

// fetch tries each of the resource's paths until one is found.
func fetch(r *reader, q query, refine func(*rest.Request) *rest.Request) (body []byte, err error) {
	for _, api := range q.apis {
		result := refine(r.api.Get().AbsPath(api).NamespaceIfScoped(q.namespace, q.namespace != "").Resource(q.name)).Do(r.ctx)
		if err = result.Error(); err == nil {
			return result.Raw()
		} else if !apierrors.IsNotFound(err) {
			break
		}
	}
	return nil, err
}

// tryGet leaves it to the caller to report a failure.
func tryGet[T any](r *reader, kind resource, namespace, name string) (Object[T], error) {
	value := new(T)
	body, err := fetch(r, query{resource: kind, namespace: namespace}, func(request *rest.Request) *rest.Request { return request.Name(name) })
	if err == nil {
		err = json.Unmarshal(body, value)
	}
	switch {
	case err == nil:
		return Object[T]{Value: value, Known: true}, nil
	case apierrors.IsNotFound(err):
		return Object[T]{Known: true}, nil
	default:
		return Object[T]{}, err
	}
}

func get[T any](r *reader, kind resource, namespace, name string) Object[T] {
	object, err := tryGet[T](r, kind, namespace, name)
	if err != nil {
		r.miss(kind.plural, err)
	}
	return object
}

// tryList reads page by page, and holds on only to the items that keep accepts. A nil keep accepts all.
func tryList[T any](r *reader, q query, keep func(*T) bool) (List[T], error) {
	var found List[T]
	parameters := map[string]string{"limit": pageSize, "fieldSelector": q.fields, "labelSelector": q.labels}
	if q.atOnce {
		parameters["limit"], parameters["resourceVersion"] = largePageSize, "0"
	}
	if q.current {
		delete(parameters, "resourceVersion")
	}
	maps.DeleteFunc(parameters, func(_, value string) bool { return value == "" })
	for {
		body, err := fetch(r, q, func(request *rest.Request) *rest.Request {
			for name, value := range parameters {
				request.Param(name, value)
			}
			return request.SetHeader("Accept", formatsFor[T]())
		})
		if err != nil {
			return found, err
		}
		page, err := decodeList(body, func(item *T) {
			if keep == nil || keep(item) {
				found.Items = append(found.Items, *item)
			}
		})
		if found.Known = err == nil && page.Continue == ""; found.Known || err != nil {
			return found, err
		}
		parameters["continue"] = page.Continue
		delete(parameters, "resourceVersion")
	}
}

func list[T any](r *reader, q query, keep func(*T) bool) List[T] {
	found, err := tryList(r, q, keep)
	if err != nil {
		r.miss(q.plural, err)
	}
	return found
}

func cutThrough(text, separator string) string {
	if _, rest, ok := strings.Cut(text, separator); ok {
		return rest
	}
	return text
}
