package facts

// Cause classifies an error by the words that the kubelet and the apiserver
// themselves put in it, never by text that a pod supplies.
type Cause int

// The causes.
const (
	// OtherCause is any error that is not classified.
	OtherCause Cause = iota
	// NoRelationship is the Node authorizer's refusal of an object that it does not link to this node.
	NoRelationship
	// APIUnanswered is a connect to the apiserver that timed out.
	APIUnanswered
	// APIRefused, APINoRoute and APIUnresolved are connects that failed at once.
	APIRefused
	APINoRoute
	APIUnresolved
	// APIConnectionLost is a connection that was closed, reset or found dead.
	APIConnectionLost
	// APITooSlow is a request that timed out, perhaps on a connection that is dead.
	APITooSlow
	// APIFailing is a status of 500 or more, and APIThrottled one of 429.
	APIFailing
	APIThrottled
	// APIUntrusted is a server certificate that the kubelet rejects.
	APIUntrusted
	// Unauthorized is a 401, or a refusal of the anonymous user.
	Unauthorized
	// Forbidden is any 403 that is not one of the above.
	Forbidden
	// CacheNotSynced is a Secret or ConfigMap that has not reached the kubelet's cache. Its reflector's error says why.
	CacheNotSynced
	// BadSpec is a pod that cannot work as it is written.
	BadSpec
	// ClaimNotReady is a claim that is missing, unbound or being deleted.
	ClaimNotReady
	// SourceMissing is a Secret, a ConfigMap or a key that does not exist.
	SourceMissing
	// DriverNotRegistered and DriverSocketDead are a CSI driver that the kubelet cannot call.
	DriverNotRegistered
	DriverSocketDead
	// CallTimedOut is a CSI call that ran out of time.
	CallTimedOut
	// CallStillRunning is a driver's refusal to repeat a call that it has not finished.
	CallStillRunning
	// ResizeFailed is a volume that the kubelet cannot expand as it sets it up.
	ResizeFailed

	// The rest are read only from a saved log.

	// AttachedElsewhere is a Multi-Attach error.
	AttachedElsewhere
	// WrongNode is a volume whose node affinity rules the node out.
	WrongNode
	// StaleMount is ESTALE or ENOTCONN from a volume.
	StaleMount
	// MetadataUnreadable is a vol_data.json that cannot be read.
	MetadataUnreadable
	// NotMarkedInUse is a volume that the kubelet has yet to add to its Node's status.
	NotMarkedInUse
	// SourceNotWatched is a Secret or ConfigMap that the kubelet does not watch yet, or any more.
	SourceNotWatched
	// PodGone is a token that is refused because its pod has been deleted by force, and perhaps made again.
	PodGone
	// StillMounted is a pod that is gone, and whose volumes the kubelet has yet to unmount. It logs that as information.
	StillMounted
)

// ClaimFault is what the kubelet found wrong with a claim.
type ClaimFault int

// The faults of a claim. The zero value means that its PersistentVolume is at fault.
const (
	ClaimMissing ClaimFault = iota + 1
	ClaimUnbound
	ClaimDeleting
)

// FailsAnyRequest reports whether the cause lies between the kubelet and the apiserver, and not in what was asked for.
func (c Cause) FailsAnyRequest() bool { return APIUnanswered <= c && c <= Forbidden }

// IsHeartbeat reports whether the kubelet repeats the request every few seconds, whatever its pods ask for.
func (k SignalKind) IsHeartbeat() bool { return k == HeartbeatFailed || k == CertificateFailed }
