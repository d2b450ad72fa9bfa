package auth

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

const (
	tokenPrefix = "coney_"
	// maxTokens is how many tokens one user may have.
	maxTokens        = 10_000
	maxTokenLifetime = 10 * 365 * 24 * time.Hour
)

// TokenDigest is all that the file stores of a token's text. The text is random, so a fast hash is enough.
type TokenDigest [sha256.Size]byte

// Token lets a client log in as a user without the user's password.
type Token struct {
	id      int64
	User    *User
	name    string
	Digest  TokenDigest
	created int64
	// Expires is in the store's steady time. It is 0 for a token that does not expire.
	Expires int64
	// EndsWithPassword says that the token is revoked when its user's password changes.
	EndsWithPassword bool
}

// TokenOptions are a new token's settings; broker.TokenOptions explains them.
type TokenOptions struct {
	Name    string        `opt:"name" help:"what it is listed and revoked by (default: a number)"`
	Expires time.Duration `opt:"expires" help:"how long it lasts (default: until it is revoked)"`

	EndsWithPassword bool `opt:"ends-with-password" help:"revoke it when the user's password is changed or removed"`
}

// TokenInfo describes a token.
type TokenInfo struct {
	User    string    `opt:"user,always"`
	Name    string    `opt:"name,always"`
	Created time.Time `opt:"created"`
	Expires time.Time `opt:"expires"`
	// Token is the text to log in with. It is given only once, when the token is created.
	Token string `opt:"token"`

	EndsWithPassword bool `opt:"ends-with-password"`
}

var (
	selectTokens    = store.SQL("token.load", `SELECT id, user_id AS user, name, hash, created, expires, ends_with_password AS endswithpassword FROM token`)
	insertToken     = store.SQL("token.add", `INSERT INTO token (id, user_id, name, hash, created, expires) VALUES (?, ?, ?, ?, ?, ?)`)
	endWithPassword = store.SQL("token.end-with-password", `UPDATE token SET ends_with_password = 1 WHERE id = ?`)
	deleteToken     = store.SQL("token.delete", `DELETE FROM token WHERE id = ?`)
)

func (all *Users) loadTokens(tx *store.Tx) {
	type row struct {
		ID, User, Created, Expires int64
		Name                       string
		Hash                       []byte
		EndsWithPassword           bool
	}
	for _, r := range store.Select[row](tx, selectTokens) {
		if u := all.byID[r.User]; u != nil && len(r.Hash) == sha256.Size {
			all.addToken(&Token{r.ID, u, r.Name, TokenDigest(r.Hash), r.Created, r.Expires, r.EndsWithPassword})
		}
	}
}

func (all *Users) addToken(t *Token) { all.tokens[t.Digest], t.User.tokens[t.name] = t, t }

// Name returns the name by which the token is listed, or "" if t is nil.
func (t *Token) Name() string {
	if t == nil {
		return ""
	}
	return t.name
}

// HasExpired reports whether the token's time is up.
func (t *Token) HasExpired(tx *store.Tx) bool { return t.Expires != 0 && t.Expires <= tx.Now() }

// Info describes the token, without its text.
func (t *Token) Info(tx *store.Tx) TokenInfo {
	info := TokenInfo{User: t.User.Name, Name: t.name, Created: time.UnixMilli(t.created), EndsWithPassword: t.EndsWithPassword}
	if t.Expires != 0 {
		info.Expires = time.UnixMilli(t.Expires - tx.Skew())
	}
	return info
}

// Token returns the user's token of a name, or nil. The token may have expired.
func (u *User) Token(name string) *Token { return u.tokens[name] }

// Tokens returns the user's tokens, sorted by name. Some may have expired.
func (u *User) Tokens() []*Token {
	tokens := make([]*Token, 0, len(u.tokens))
	for _, name := range slices.Sorted(maps.Keys(u.tokens)) {
		tokens = append(tokens, u.tokens[name])
	}
	return tokens
}

// TokenByDigest returns a token, or nil if it has been revoked. The token may have expired.
func (all *Users) TokenByDigest(digest TokenDigest) *Token { return all.tokens[digest] }

// TokenByText returns the token that a client gave to log in, or nil if there is none or it has expired.
func (all *Users) TokenByText(tx *store.Tx, text string) *Token {
	if !strings.HasPrefix(text, tokenPrefix) {
		return nil
	}
	if t := all.tokens[sha256.Sum256([]byte(text))]; t != nil && !t.HasExpired(tx) {
		return t
	}
	return nil
}

// CreateToken makes a token that logs in as a user. It first deletes the user's tokens that have expired.
func (all *Users) CreateToken(tx *store.Tx, u *User, options TokenOptions) (TokenInfo, error) {
	if err := codec.CheckName("token", cmp.Or(options.Name, "unnamed")); err != nil {
		return TokenInfo{}, err
	}
	tx.Charge(len(u.tokens)/8, 0)
	for _, t := range u.tokens {
		if t.HasExpired(tx) {
			all.DeleteToken(tx, t)
		}
	}
	switch {
	case options.Expires < 0 || options.Expires > maxTokenLifetime:
		return TokenInfo{}, fault.Invalid("a token expires within 10 years, or never")
	case u.tokens[options.Name] != nil:
		return TokenInfo{}, fault.New(message.ErrConflict, "user %q has a token named %q", u.Name, options.Name)
	case len(u.tokens) >= maxTokens:
		return TokenInfo{}, fault.New(message.ErrLimit, "a user has at most %d tokens", maxTokens)
	}
	text := tokenPrefix + rand.Text()
	t := &Token{id: tx.NewID(), User: u, name: strings.Clone(options.Name), Digest: sha256.Sum256([]byte(text)), created: tx.Wall()}
	for n := t.id; t.name == "" || u.tokens[t.name] != nil; n++ {
		t.name = strconv.FormatInt(n, 10)
	}
	if options.Expires > 0 {
		t.Expires = tx.Now() + options.Expires.Milliseconds()
	}
	all.addToken(t)
	tx.Exec(insertToken, t.id, u.ID, t.name, t.Digest[:], t.created, t.Expires)
	if options.EndsWithPassword {
		t.EndsWithPassword = true
		tx.Exec(endWithPassword, t.id)
	}
	info := t.Info(tx)
	info.Token = text
	return info, nil
}

// DeleteToken revokes a token.
func (all *Users) DeleteToken(tx *store.Tx, t *Token) {
	delete(all.tokens, t.Digest)
	delete(t.User.tokens, t.name)
	tx.Exec(deleteToken, t.id)
}
