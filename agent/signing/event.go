package signing

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
)

// SignatureAnnotation holds the signature of one of the agent's Events.
const SignatureAnnotation = "nodesleuth.io/signature"

// SignEvent covers the Event's object, type, reason, message, last timestamp, start and finding. A change to any of them needs a new signature.
func (k *Key) SignEvent(event *corev1.Event) {
	metav1.SetMetaDataAnnotation(&event.ObjectMeta, SignatureAnnotation, k.sign(eventFields(event)))
}

// VerifyEvent returns nil only if an agent of the Node wrote all that SignEvent covers.
func (t Trusted) VerifyEvent(event *corev1.Event) error {
	return t.verify(event.Annotations[SignatureAnnotation], eventFields(event))
}

// eventFields are as the API gives them back: with whole seconds, and with U+FFFD for each byte that is not UTF-8.
func eventFields(event *corev1.Event) []string {
	object := event.InvolvedObject
	fields := []string{
		"event", object.Kind, object.Namespace, object.Name, string(object.UID), event.Type, event.Reason,
		string([]rune(event.Message)), strconv.FormatInt(event.LastTimestamp.Unix(), 10), event.Annotations[api.SinceAnnotation],
	}
	if finding, ok := event.Annotations[api.FindingAnnotation]; ok {
		fields = append(fields, finding)
	}
	return fields
}
