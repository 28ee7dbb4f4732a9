package bundle

import (
	"reflect"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// redactor copies facts with every text redacted. It remembers each result, since names and paths come up many times.
//
// quote.RedactJSON is of no use here: it leaves the keys of a map, which must change as the values that refer to them do.
type redactor map[string]string

func redacted[T any](value T) T {
	redactor{}.replace(reflect.ValueOf(&value).Elem())
	return value
}

// replace sets v to a redacted copy of itself, and changes nothing that v points to.
func (r redactor) replace(v reflect.Value) {
	switch kind := v.Kind(); {
	case !v.CanSet() || v.IsZero(): // The fields of a time or of an address cannot be set.
	case kind == reflect.String:
		text, known := r[v.String()]
		if !known {
			text = withoutPodText(quote.Redact(v.String()))
			r[v.String()] = text
		}
		v.SetString(text)
	case kind == reflect.Pointer:
		v.Set(r.copyOf(v.Elem()).Addr())
	case kind == reflect.Struct:
		for i := range v.NumField() {
			r.replace(v.Field(i))
		}
		// Only the innermost part of this message is kept, which need not show that it is a hook's.
		if c, ok := reflect.TypeAssert[*facts.Container](v.Addr()); ok && quotesPod(c.Reason) {
			c.Message = safePhrases(c.Message)
		}
	case kind == reflect.Slice:
		v.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
		fallthrough
	case kind == reflect.Array:
		for i := range v.Len() {
			r.replace(v.Index(i))
		}
	case kind == reflect.Map:
		copied := reflect.MakeMapWithSize(v.Type(), v.Len())
		for key, value := range v.Seq2() {
			copied.SetMapIndex(r.copyOf(key), r.copyOf(value))
		}
		v.Set(copied)
	}
}

func (r redactor) copyOf(v reflect.Value) reflect.Value {
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	r.replace(copied)
	return copied
}
