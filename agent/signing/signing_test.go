package signing

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
)

var now = time.Date(2026, 1, 2, 3, 4, 5, 678, time.UTC)

func nodeWith(name, keys string) Trusted {
	return TrustedBy(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{KeysAnnotation: keys}}})
}

// stored gives a signed Event as the API would give it back.
func stored(t *testing.T, key *Key) *corev1.Event {
	t.Helper()
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Annotations: map[string]string{api.SinceAnnotation: "2026-01-02T03:00:00Z", api.FindingAnnotation: api.EventFinding{Summary: "cut \xe2\x82"}.Annotation()}},
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: "shop", Name: "db", UID: "u1"},
		Type:           corev1.EventTypeWarning, Reason: "MountHung", Message: "cut \xe2\x82 <here>", LastTimestamp: metav1.NewTime(now),
	}
	key.SignEvent(event)
	encoded, err := json.Marshal(event)
	read := new(corev1.Event)
	if err = errors.Join(err, json.Unmarshal(encoded, read)); err != nil {
		t.Fatal(err)
	}
	return read
}

func TestAnEventPassesOnlyAsItWasSigned(t *testing.T) {
	key := NewKey("a")
	keys := Trusted{}.With(key, now)
	for name, c := range map[string]struct {
		change func(*corev1.Event)
		want   error
	}{
		"as it is":   {func(*corev1.Event) {}, nil},
		"kind":       {func(e *corev1.Event) { e.InvolvedObject.Kind = "Node" }, ErrMismatch},
		"namespace":  {func(e *corev1.Event) { e.InvolvedObject.Namespace = "bank" }, ErrMismatch},
		"name":       {func(e *corev1.Event) { e.InvolvedObject.Name = "web" }, ErrMismatch},
		"uid":        {func(e *corev1.Event) { e.InvolvedObject.UID = "u2" }, ErrMismatch},
		"type":       {func(e *corev1.Event) { e.Type = corev1.EventTypeNormal }, ErrMismatch},
		"reason":     {func(e *corev1.Event) { e.Reason = "Resolved" }, ErrMismatch},
		"message":    {func(e *corev1.Event) { e.Message += " Next: delete it." }, ErrMismatch},
		"time":       {func(e *corev1.Event) { e.LastTimestamp.Time = now.Add(time.Second) }, ErrMismatch},
		"since":      {func(e *corev1.Event) { delete(e.Annotations, api.SinceAnnotation) }, ErrMismatch},
		"finding":    {func(e *corev1.Event) { e.Annotations[api.FindingAnnotation] = "{}" }, ErrMismatch},
		"no finding": {func(e *corev1.Event) { delete(e.Annotations, api.FindingAnnotation) }, ErrMismatch},
		"moved text": {func(e *corev1.Event) { e.InvolvedObject.Namespace, e.InvolvedObject.Name = "shopd", "b" }, ErrMismatch},
		"unsigned":   {func(e *corev1.Event) { e.Annotations = nil }, ErrUnsigned},
		"own key":    {NewKey("a").SignEvent, ErrUnknownKey},
	} {
		event := stored(t, key)
		c.change(event)
		if err := nodeWith("a", keys).VerifyEvent(event); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
	if err := nodeWith("b", keys).VerifyEvent(stored(t, key)); !errors.Is(err, ErrMismatch) {
		t.Errorf("on a Node with a copy of the annotation: got %v", err)
	}
}

func TestAnExchangePassesOnlyAsItWasSigned(t *testing.T) {
	key := NewKey("a")
	trusted := nodeWith("a", Trusted{}.With(key, now))
	signature := key.SignExchange(Exchange{"n", "/p?q", 200, []byte("{}")})
	for i, e := range []Exchange{
		{"n", "/p?q", 200, []byte("{}")},
		{"m", "/p?q", 200, []byte("{}")}, {"n", "/p", 200, []byte("{}")}, {"n", "/p?q", 503, []byte("{}")}, {"n", "/p?q", 200, []byte("{ }")},
	} {
		if err := trusted.VerifyExchange(e, signature); (err == nil) != (i == 0) {
			t.Errorf("%+v: got %v", e, err)
		}
	}
}

func TestKeysOutlastRestartsAndThenGo(t *testing.T) {
	first, second := NewKey("a"), NewKey("a")
	restart := now.Add(100 * time.Hour)
	both := nodeWith("a", Trusted{}.With(first, now)).With(second, restart)
	if again := nodeWith("a", both).With(second, restart.Add(keepFor-time.Minute)); again != both || nodeWith("a", both).VerifyEvent(stored(t, first)) != nil {
		t.Errorf("the last agent's key did not last: %s, then %s", both, again)
	}
	later := nodeWith("a", nodeWith("a", both).With(second, restart.Add(keepFor)))
	if !errors.Is(later.VerifyEvent(stored(t, first)), ErrUnknownKey) || later.VerifyEvent(stored(t, second)) != nil {
		t.Errorf("after %s the Node lists %+v", keepFor, later.keys)
	}

	keys, last := both, second
	for range 3 * maxKeys {
		last = NewKey("a")
		keys = nodeWith("a", keys).With(last, restart)
	}
	const policyBound = 4096
	if trusted := nodeWith("a", keys); len(trusted.keys) != maxKeys || len(keys) > policyBound || !trusted.lists(last.public()) {
		t.Errorf("after a crash loop: %s", keys)
	}
}

func TestDamagedInputPassesNothingAndIsMended(t *testing.T) {
	key, random := NewKey("a"), rand.New(rand.NewPCG(1, 2))
	keys, exchange := Trusted{}.With(key, now), Exchange{Nonce: "n"}
	signature := key.SignExchange(exchange)
	cut := func(text string) string {
		i := random.IntN(len(text))
		return text[:i] + text[i+1+random.IntN(len(text)-i):]
	}
	for range 300 {
		if damaged := cut(signature); nodeWith("a", keys).VerifyExchange(exchange, damaged) == nil {
			t.Errorf("%q passes", damaged)
		}
		if damaged := cut(keys); nodeWith("a", nodeWith("a", damaged).With(key, now)).VerifyExchange(exchange, signature) != nil {
			t.Errorf("%q is not mended", damaged)
		}
	}
	if nodeWith("a", strings.Replace(keys, `"version":1`, `"version":2`, 1)).VerifyExchange(exchange, signature) == nil {
		t.Error("a list of another version is trusted")
	}
}
