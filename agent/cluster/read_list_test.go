package cluster

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

func TestAListInProtobuf(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for size := range 30 {
		list, want := &corev1.PodList{ListMeta: metav1.ListMeta{Continue: strconv.Itoa(size)}}, []string(nil)
		for i := range size {
			list.Items, want = append(list.Items, newPod(strconv.Itoa(i), "a")), append(want, strconv.Itoa(i))
		}
		body, err := runtime.Encode(protobuf.NewSerializer(nil, nil), list)
		must(t, err)
		var got []string
		meta, err := decodeList(body, func(pod *corev1.Pod) { got = append(got, pod.Name) })
		if err != nil || meta.Continue != list.Continue || !slices.Equal(got, want) {
			t.Fatalf("got %q, %+v, %v", got, meta, err)
		}
		if _, err := decodeList(body[:len(body)*2/3], func(*corev1.Pod) {}); err == nil && size > 0 {
			t.Fatalf("a list of %d that is cut short gives no error", size)
		}
		// Damage may go unnoticed, but must not panic.
		for range 50 {
			body[len(protoMagic)+random.IntN(len(body)-len(protoMagic))] = byte(random.Uint32())
			_, _ = decodeList(body, func(*corev1.Pod) {})
		}
	}
}
