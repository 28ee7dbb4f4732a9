package cluster

import (
	"bytes"
	"encoding/json"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// protoMessage is what each of Kubernetes' own types is.
type protoMessage interface{ Unmarshal([]byte) error }

// formatsFor prefers protobuf, in which a large cluster's pods take a fraction of the time.
func formatsFor[T any]() string {
	if _, ok := any(new(T)).(protoMessage); ok {
		return runtime.ContentTypeProtobuf + ", " + runtime.ContentTypeJSON
	}
	return runtime.ContentTypeJSON
}

// protoMagic begins an answer in protobuf.
var protoMagic = []byte("k8s\x00")

// The numbers of the fields that every list has.
const listMetaField, listItemField = 1, 2

// decodeList passes on each item as it is decoded, so that only those which are kept take memory.
func decodeList[T any](body []byte, use func(*T)) (meta metav1.ListMeta, _ error) {
	body, isProto := bytes.CutPrefix(body, protoMagic)
	if !isProto {
		var page struct {
			Metadata metav1.ListMeta
			Items    []T
		}
		if err := json.Unmarshal(body, &page); err != nil {
			return meta, err
		}
		for i := range page.Items {
			use(&page.Items[i])
		}
		return page.Metadata, nil
	}

	var envelope runtime.Unknown
	if err := envelope.Unmarshal(body); err != nil {
		return meta, err
	}
	for rest := envelope.Raw; len(rest) > 0; {
		field, _, size := protowire.ConsumeField(rest)
		if size < 0 {
			return meta, protowire.ParseError(size)
		}
		value, _ := protowire.ConsumeBytes(rest[protowire.SizeTag(field):size])
		rest = rest[size:]
		item := new(T)
		if message, ok := any(item).(protoMessage); ok && field == listItemField {
			if err := message.Unmarshal(value); err != nil {
				return meta, err
			}
			use(item)
		} else if field == listMetaField {
			if err := meta.Unmarshal(value); err != nil {
				return meta, err
			}
		}
	}
	return meta, nil
}
