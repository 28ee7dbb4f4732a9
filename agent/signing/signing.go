// Package signing lets the plugin tell what an agent said from what anyone else did. It builds on every platform.
//
// Each run of the agent makes an Ed25519 key, which never leaves its memory, and lists the public
// half on its Node, which a tenant cannot write. It signs its Events, and its answers on the state port.
package signing

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"strings"
)

// version starts a signature, and is signed too.
const version = "v1"

// These errors say why a signature was not accepted. Each completes "The answer ..." or "The Event ...".
var (
	ErrUnsigned   = errors.New("is not signed")
	ErrUnknownKey = errors.New("is signed with a key that the Node does not list")
	ErrMismatch   = errors.New("does not match its signature")
)

// Key signs for the agent of one node. It is safe for concurrent use.
type Key struct {
	node    string
	private ed25519.PrivateKey
}

// NewKey makes a random key.
func NewKey(node string) *Key {
	seed := make([]byte, ed25519.SeedSize)
	_, _ = rand.Read(seed) // It never fails.
	return &Key{node: node, private: ed25519.NewKeyFromSeed(seed)}
}

// Node is the name of the node that the key signs for.
func (k *Key) Node() string { return k.node }

func (k *Key) public() string {
	return base64.RawURLEncoding.EncodeToString(k.private.Public().(ed25519.PublicKey))
}

// sign gives "VERSION.PUBLIC_KEY.SIGNATURE".
func (k *Key) sign(fields []string) string {
	return version + "." + k.public() + "." + base64.RawURLEncoding.EncodeToString(ed25519.Sign(k.private, encode(k.node, fields)))
}

func (t Trusted) verify(signature string, fields []string) error {
	parts := strings.SplitN(signature, ".", 3)
	if len(parts) != 3 || parts[0] != version {
		return ErrUnsigned
	}
	public, err := base64.RawURLEncoding.DecodeString(parts[1])
	if err != nil || len(public) != ed25519.PublicKeySize || !t.lists(parts[1]) {
		return ErrUnknownKey
	}
	proof, err := base64.RawURLEncoding.DecodeString(parts[2])
	if err != nil || !ed25519.Verify(public, encode(t.node, fields), proof) {
		return ErrMismatch
	}
	return nil
}

// encode puts its length before each field, so that no text can be moved from one field to the next.
func encode(node string, fields []string) (message []byte) {
	for _, field := range append([]string{"nodesleuth", version, node}, fields...) {
		message = append(binary.AppendUvarint(message, uint64(len(field))), field...)
	}
	return message
}
