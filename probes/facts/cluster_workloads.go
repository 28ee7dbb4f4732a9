package facts

import "time"

// The resources that only kubectl sleuth reads.
const (
	Deployments    Resource = "deployments"
	ReplicaSets    Resource = "replicasets"
	StatefulSets   Resource = "statefulsets"
	DaemonSets     Resource = "daemonsets"
	Jobs           Resource = "jobs"
	StorageClasses Resource = "storageclasses"
	ResourceQuotas Resource = "resourcequotas"
	Budgets        Resource = "poddisruptionbudgets"
)

// Workload is a Deployment, ReplicaSet, StatefulSet, DaemonSet or Job.
type Workload struct {
	Object
	// Kind is such as "StatefulSet".
	Kind string
	// Wanted is how many pods it should have now. Missing counts those of them that have not been created.
	Wanted, Ready, Missing int
	// Unobserved says that its controller has not acted on its latest spec.
	Unobserved bool
	// Paused is true of a paused Deployment and a suspended Job. Complete is true of a Job that has succeeded.
	Paused, Complete bool
	// Refusal is the latest error from creating a pod, or a pod's claim.
	Refusal Refusal
	// Failure is set for a Job that has given up.
	Failure WorkloadFailure
	// NewestPod is when the latest of its pods was created, and FailedPods counts those in that phase.
	NewestPod  time.Time
	FailedPods int
}

// Refusal is an error that a controller got from the apiserver.
type Refusal struct {
	// Error is empty if there is none. It is whole, and not yet fit to quote.
	Error string
	Since time.Time
	// Last is when its Event was last seen. It is zero if the error is from a condition, which lasts only as long as the error does.
	Last time.Time
}

// WorkloadFailure is a Job's condition Failed.
type WorkloadFailure struct {
	Reason, Message string
	Since           time.Time
}

// Budget is a PodDisruptionBudget.
type Budget struct {
	Namespace, Name string
	// Selector is in the form of kubectl's --selector. It is empty if it selects the whole namespace.
	Selector string
	// Pods has the UIDs of those of Cluster.Pods that it selects.
	Pods []string
	// These are from its status.
	Allowed, Healthy, Desired, Expected int
	// Unobserved says that the status is not yet of the latest spec. Error is why the controller cannot work it out.
	Unobserved bool
	Error      string
	// EvictsUnready says that its unhealthyPodEvictionPolicy is AlwaysAllow.
	EvictsUnready bool
	// Since is when it last ceased to allow a disruption, or else when it was created.
	Since time.Time
}
