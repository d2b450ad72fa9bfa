package core

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"strconv"
	"strings"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

const (
	tokenPrefix = "coney_"
	mostTokens  = 10_000
)

// tokenDigest is all that the file keeps of a token. It is random, so it needs no slow hash.
type tokenDigest [sha256.Size]byte

type token struct {
	id      int64
	user    *user
	name    string
	digest  tokenDigest
	created int64
	expires int64 // steady time, or 0
}

func (t *token) expired(tx *store.Tx) bool { return t.expires != 0 && t.expires <= tx.Now() }

// TokenOptions are a new token's settings; broker.TokenOptions explains them.
type TokenOptions struct {
	Name    string        `opt:"name" help:"what it is listed and revoked by (default: a number)"`
	Expires time.Duration `opt:"expires" help:"how long it lasts (default: until it is revoked)"`
}

// TokenInfo describes a token.
type TokenInfo struct {
	User    string    `opt:"user,always"`
	Name    string    `opt:"name,always"`
	Created time.Time `opt:"created"`
	Expires time.Time `opt:"expires"`
	// Token is given only once, when it is made.
	Token string `opt:"token"`
}

var (
	selectTokens = store.SQL("token.load", `SELECT id, user_id AS user, name, hash, created, expires FROM token`)
	insertToken  = store.SQL("token.add", `INSERT INTO token (id, user_id, name, hash, created, expires) VALUES (?, ?, ?, ?, ?, ?)`)
	deleteToken  = store.SQL("token.delete", `DELETE FROM token WHERE id = ?`)
)

func (all *users) loadTokens(tx *store.Tx) {
	type row struct {
		ID, User, Created, Expires int64
		Name                       string
		Hash                       []byte
	}
	for _, r := range store.Select[row](tx, selectTokens) {
		if u := all.byID[r.User]; u != nil && len(r.Hash) == sha256.Size {
			all.addToken(&token{r.ID, u, r.Name, tokenDigest(r.Hash), r.Created, r.Expires})
		}
	}
}

func (all *users) addToken(t *token) { all.tokens[t.digest], t.user.tokens[t.name] = t, t }

func (all *users) removeToken(tx *store.Tx, t *token) {
	delete(all.tokens, t.digest)
	delete(t.user.tokens, t.name)
	tx.Exec(deleteToken, t.id)
}

// findToken returns the token with this digest, unless it is revoked or has expired.
func (all *users) findToken(tx *store.Tx, digest tokenDigest) *token {
	if t := all.tokens[digest]; t != nil && !t.expired(tx) {
		return t
	}
	return nil
}

func (t *token) info(tx *store.Tx) TokenInfo {
	info := TokenInfo{User: t.user.Name, Name: t.name, Created: time.UnixMilli(t.created)}
	if t.expires != 0 {
		info.Expires = time.UnixMilli(t.expires - tx.Skew())
	}
	return info
}

// CreateToken makes a token that logs in as a user.
func (s *Session) CreateToken(tx *store.Tx, name string, options TokenOptions) (TokenInfo, error) {
	u, err := s.selfOrAdministered(name, true)
	if err == nil {
		err = CheckName("token", cmp.Or(options.Name, "unnamed"))
	}
	if err != nil {
		return TokenInfo{}, err
	}
	all := &s.broker.users
	tx.Charge(len(u.tokens)/8, 0)
	for _, t := range u.tokens {
		if t.expired(tx) {
			all.removeToken(tx, t)
		}
	}
	switch {
	case options.Expires < 0 || options.Expires > longestWait:
		return TokenInfo{}, fault.Invalid("a token expires within 10 years, or never")
	case u.tokens[options.Name] != nil:
		return TokenInfo{}, fault.New(message.ErrConflict, "user %q has a token named %q", name, options.Name)
	case len(u.tokens) >= mostTokens:
		return TokenInfo{}, fault.New(message.ErrLimit, "a user has at most %d tokens", mostTokens)
	}
	secret := tokenPrefix + rand.Text()
	t := &token{id: tx.NewID(), user: u, name: strings.Clone(options.Name), digest: sha256.Sum256([]byte(secret)), created: tx.Wall()}
	for n := t.id; t.name == "" || u.tokens[t.name] != nil; n++ {
		t.name = strconv.FormatInt(n, 10)
	}
	if options.Expires > 0 {
		t.expires = tx.Now() + options.Expires.Milliseconds()
	}
	all.addToken(t)
	tx.Exec(insertToken, t.id, u.id, t.name, t.digest[:], t.created, t.expires)
	info := t.info(tx)
	info.Token = secret
	return info, nil
}

// DeleteToken revokes a token, and ends the connections that logged in with it.
func (s *Session) DeleteToken(tx *store.Tx, userName, name string) error {
	u, err := s.selfOrAdministered(userName, false)
	if err != nil {
		return err
	}
	t := u.tokens[name]
	if t == nil {
		return fault.New(message.ErrNotFound, "user %q has no token named %.255q", userName, name)
	}
	if !s.isAdmin() && s.token != nil && *s.token != t.digest {
		return s.refusal("logged in with a token, which can revoke only itself")
	}
	s.broker.users.removeToken(tx, t)
	s.dismiss(tx, "the token was revoked", func(other *Session) bool {
		used := other.token != nil && *other.token == t.digest
		if used {
			other.identity = identity{}
		}
		return used
	})
	return nil
}
