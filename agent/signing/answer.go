package signing

import "strconv"

// A request to the state port that has NonceHeader gets an answer with SignatureHeader.
const (
	NonceHeader     = "Nodesleuth-Nonce"
	SignatureHeader = "Nodesleuth-Signature"
)

// Exchange is a request to the state port, and its answer. All of it is signed,
// so an answer that is replayed, or was given to another question, does not pass.
type Exchange struct {
	// Nonce is random, and new for each request.
	Nonce string
	// URI is the path and the query.
	URI    string
	Status int
	Body   []byte
}

// SignExchange gives the value of SignatureHeader.
func (k *Key) SignExchange(e Exchange) string { return k.sign(e.fields()) }

// VerifyExchange returns nil only if an agent of the Node gave this answer to this request.
func (t Trusted) VerifyExchange(e Exchange, signature string) error {
	return t.verify(signature, e.fields())
}

func (e Exchange) fields() []string {
	return []string{"exchange", e.Nonce, e.URI, strconv.Itoa(e.Status), string(e.Body)}
}
