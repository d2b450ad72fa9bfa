// Package password hashes and checks passwords.
//
//   - A new hash is Argon2id. RabbitMQ's hashes can be checked too, so that its users can be imported.
//   - However many clients ask, only a few hashes are computed at once, so memory is bounded.
//   - A client that has failed waits longer each time, and delays only those at its own address.
//   - A password that was right before is recognised without the slow hash.
package password

import (
	"crypto/md5" //nolint:gosec // Old RabbitMQ definitions have it.
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"hash"
	"strings"
	"sync/atomic"

	"golang.org/x/crypto/argon2"

	"github.com/coney/coney/internal/fault"
)

// MaxBytes is the longest password.
const MaxBytes = 1024

// These costs are one of OWASP's equivalent choices: the one that suits a small device's memory.
const (
	argonKiB    = 7 << 10
	argonPasses = 5
	argonCosts  = "v=19$m=%d,t=%d,p=1"
	// These are the highest costs that an imported hash may have.
	maxKiB    = 64 << 10
	maxPasses = 16

	saltBytes       = 16
	sumBytes        = 32
	rabbitSaltBytes = 4
	rabbitPrefix    = "rabbit_password_hashing_"
	// argonName is the algorithm of coney's own hashes in RabbitMQ's definitions.
	argonName = "coney_argon2id"
)

var rabbitHashes = map[string]func() hash.Hash{"sha256": sha256.New, "sha512": sha512.New, "md5": md5.New}

// Hash is a stored password. A nil Hash matches none.
type Hash struct {
	salt, sum   []byte
	kib, passes uint32
	rabbit      func() hash.Hash
	// known is a keyed digest of the password, once a client has given it.
	known atomic.Pointer[digest]
}

// Parse reads a hash in the form that the file keeps. It is nil for the empty text.
func Parse(text string) (*Hash, error) {
	if text == "" {
		return nil, nil
	}
	var h Hash
	var err, sumErr error
	switch parts := strings.Split(text, "$"); {
	case len(parts) == 6 && parts[0] == "" && parts[1] == "argon2id":
		costs := parts[2] + "$" + parts[3]
		_, _ = fmt.Sscanf(costs, argonCosts, &h.kib, &h.passes) // a failure shows when the costs are formatted again and compared
		h.salt, err = base64.RawStdEncoding.DecodeString(parts[4])
		h.sum, sumErr = base64.RawStdEncoding.DecodeString(parts[5])
		affordable := h.kib >= 8 && h.kib <= maxKiB && h.passes >= 1 && h.passes <= maxPasses
		if err == nil && sumErr == nil && affordable && costs == fmt.Sprintf(argonCosts, h.kib, h.passes) && len(h.sum) == sumBytes && len(h.salt) <= 4*saltBytes {
			return &h, nil
		}
	case len(parts) == 3 && parts[0] == "" && rabbitHashes[parts[1]] != nil:
		h.rabbit = rabbitHashes[parts[1]]
		if both, err := base64.StdEncoding.DecodeString(parts[2]); err == nil && len(both) == rabbitSaltBytes+h.rabbit().Size() {
			h.salt, h.sum = both[:rabbitSaltBytes], both[rabbitSaltBytes:]
			return &h, nil
		}
	}
	return nil, fault.Invalid("the password hash is malformed, or does not fit its algorithm")
}

// FromRabbitMQ returns a hash of RabbitMQ's definitions in the form that the file keeps. If no algorithm is named,
// as in exports before RabbitMQ 3.6, the hash's length tells which one made it.
func FromRabbitMQ(algorithm, encoded string) (text string, err error) {
	if algorithm == "" {
		algorithm = algorithmOf(encoded)
	}
	switch name := strings.ToLower(strings.TrimPrefix(algorithm, rabbitPrefix)); {
	case encoded == "":
	case algorithm == argonName:
		plain, _ := base64.StdEncoding.DecodeString(encoded) // if decoding fails, the partial result does not parse
		text = "$" + strings.TrimPrefix(string(plain), "$")
	case rabbitHashes[name] != nil:
		text = "$" + name + "$" + encoded
	default:
		return "", fault.Invalid("the hashing algorithm %.64q is not known", algorithm)
	}
	_, err = Parse(text)
	return text, err
}

func algorithmOf(encoded string) string {
	both, _ := base64.StdEncoding.DecodeString(encoded) // Parse refuses what does not decode
	if IsOwn(string(both)) {                            // rabbitmqadmin drops the algorithm when it transforms an export
		return argonName
	}
	for name, newSum := range rabbitHashes {
		if len(both) == rabbitSaltBytes+newSum().Size() {
			return name
		}
	}
	return "sha256"
}

// IsOwn reports whether a hash, in the form that the file keeps, was made by coney.
func IsOwn(text string) bool { return strings.HasPrefix(text, "$argon2id$") }

// ToRabbitMQ is the reverse of FromRabbitMQ. RabbitMQ cannot check a hash that was made here.
func ToRabbitMQ(text string) (algorithm, encoded string) {
	name, encoded, _ := strings.Cut(strings.TrimPrefix(text, "$"), "$")
	switch {
	case text == "":
		return rabbitPrefix + "sha256", ""
	case rabbitHashes[name] != nil:
		return rabbitPrefix + name, encoded
	}
	return argonName, base64.StdEncoding.EncodeToString([]byte(text))
}

func newHash(password string) string {
	salt := make([]byte, saltBytes)
	_, _ = rand.Read(salt) // it never fails
	sum := argon2.IDKey([]byte(password), salt, argonPasses, argonKiB, 1, sumBytes)
	return fmt.Sprintf("$argon2id$"+argonCosts+"$%s$%s", argonKiB, argonPasses, base64.RawStdEncoding.EncodeToString(salt), base64.RawStdEncoding.EncodeToString(sum))
}

// matches takes equally long to refuse any user, so that its time does not reveal which users exist.
func (h *Hash) matches(password string) bool {
	if h != nil && h.rabbit == nil {
		return subtle.ConstantTimeCompare(h.sum, argon2.IDKey([]byte(password), h.salt, h.passes, h.kib, 1, sumBytes)) == 1
	}
	if h != nil {
		sum := h.rabbit()
		sum.Write(h.salt)
		sum.Write([]byte(password))
		if subtle.ConstantTimeCompare(h.sum, sum.Sum(nil)) == 1 {
			return true
		}
	}
	newHash(password)
	return false
}
