package stream

import (
	"database/sql"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Idempotence is a stream's settings and counters for the tokens with which Redis producers avoid duplicates.
type Idempotence struct {
	// Seconds is how long a token is kept. PerProducer is how many tokens are kept for each producer.
	Seconds, PerProducer int64
	// Added counts the entries that were added with a token, and Duplicates the entries that were dropped because their
	// token was known.
	Added, Duplicates int64
}

// Token is a producer's own name for an entry. Redis calls it an idempotent id.
type Token struct{ Producer, Name string }

// tokens manages a stream's tokens, which stay in the file.
type tokens struct {
	Idempotence
	scope       int64 // the parent id of the tokens' rows; changing it discards them all at once
	save, sweep store.Task
}

var defaultIdempotence = Idempotence{Seconds: 100, PerProducer: 100}

var (
	saveIdempotence = store.SQL("idempotence.save",
		`INSERT OR REPLACE INTO idempotence (stream_id, scope, seconds, per_producer, added, duplicates) VALUES (?, ?, ?, ?, ?, ?)`)
	deleteIdempotence = store.SQL("idempotence.delete", `DELETE FROM idempotence WHERE stream_id = ?`)
	selectIdempotence = store.SQL("idempotence.load", `SELECT stream_id, scope, seconds, per_producer, added, duplicates FROM idempotence`)

	findToken   = store.SQL("entry_token.find", `SELECT entry_id FROM entry_token WHERE scope = ? AND producer = ? AND name = ? AND time > ?`)
	lastTurn    = store.SQL("entry_token.last-turn", `SELECT coalesce(max(turn), 0) FROM entry_token WHERE scope = ?+0 AND producer = ?`)
	insertToken = store.SQL("entry_token.add", `INSERT OR REPLACE INTO entry_token (scope, producer, name, turn, time, entry_id) VALUES (?, ?, ?, ?, ?, ?)`)
	evictTokens = store.SQL("entry_token.evict", `DELETE FROM entry_token WHERE scope = ? AND producer = ? AND turn <= ?`)
	listTokens  = store.SQL("entry_token.list", `SELECT producer, name, time FROM entry_token
		WHERE scope = ?+0 AND (producer, name) > (?, ?) ORDER BY producer, name LIMIT 1024`)
	oldestToken = store.SQL("entry_token.oldest", `SELECT min(time) FROM entry_token WHERE scope = ?+0`)
	sweepTokens = store.SQL("entry_token.sweep-some", `DELETE FROM entry_token WHERE (scope, producer, name) IN
		(SELECT scope, producer, name FROM entry_token WHERE scope = ?+0 AND time <= ?+0 ORDER BY time, producer, name LIMIT ?+0)`)
)

// sweepLag is how many milliseconds expired tokens may accumulate, so that one commit deletes many.
const sweepLag = 10_000

type idempotenceRow struct {
	StreamID                          int64 `db:"stream_id"`
	PerProducer                       int64 `db:"per_producer"`
	Scope, Seconds, Added, Duplicates int64
}

func loadTokens(tx *store.Tx, streams map[int64]*Stream) {
	for _, row := range store.Select[idempotenceRow](tx, selectIdempotence) {
		if s := streams[row.StreamID]; s != nil {
			s.startTokens(row.Scope, Idempotence{row.Seconds, row.PerProducer, row.Added, row.Duplicates})
			s.tokens.scheduleSweep(tx)
		}
	}
}

func (s *Stream) startTokens(scope int64, settings Idempotence) {
	t := &tokens{Idempotence: settings, scope: scope}
	t.save.Do = func(tx *store.Tx) {
		tx.Exec(saveIdempotence, s.id, t.scope, t.Seconds, t.PerProducer, t.Added, t.Duplicates)
	}
	t.sweep.Do = t.deleteExpired
	s.tokens = t
}

// expiryCutoff returns the time at or before which a token has expired.
func (t *tokens) expiryCutoff(tx *store.Tx) int64 { return tx.Now() - 1000*t.Seconds }

// oldest returns the time of the oldest token, if there is one.
func (t *tokens) oldest(tx *store.Tx) (time int64, found bool) {
	var oldest sql.NullInt64
	tx.Get(oldestToken, []any{&oldest}, t.scope)
	return oldest.Int64, oldest.Valid
}

func (t *tokens) scheduleSweep(tx *store.Tx) {
	if oldest, found := t.oldest(tx); found {
		tx.NoLaterThan(&t.sweep, oldest+1000*t.Seconds+sweepLag)
	}
}

// deleteExpired deletes tokens a few at a time, since each deletion may change different pages.
func (t *tokens) deleteExpired(tx *store.Tx) {
	const few = 8
	for {
		tx.Exec(sweepTokens, t.scope, t.expiryCutoff(tx), few)
		tx.Charge(few, 0)
		if oldest, found := t.oldest(tx); !found || oldest > t.expiryCutoff(tx) {
			t.scheduleSweep(tx)
			return
		}
		if tx.BatchFull() {
			tx.NextBatch(&t.sweep)
			return
		}
	}
}

func (s *Stream) changeTokens(tx *store.Tx) *tokens {
	if s.tokens == nil {
		s.startTokens(tx.NewID(), defaultIdempotence)
	}
	tx.BeforeCommit(&s.tokens.save)
	return s.tokens
}

func (s *Stream) deleteTokens(tx *store.Tx) {
	if t := s.tokens; t != nil {
		tx.Cancel(&t.save)
		tx.Cancel(&t.sweep)
		tx.Discard(store.EntryTokens, t.scope, t.scope)
		tx.Exec(deleteIdempotence, s.id)
	}
}

// Idempotence returns the stream's settings and counters.
func (s *Stream) Idempotence() Idempotence {
	if s.tokens == nil {
		return defaultIdempotence
	}
	return s.tokens.Idempotence
}

// SetIdempotence changes the settings. If they differ from the old ones, all tokens are discarded.
func (s *Stream) SetIdempotence(tx *store.Tx, seconds, perProducer int64) {
	if old := s.Idempotence(); old.Seconds != seconds || old.PerProducer != perProducer {
		t := s.changeTokens(tx)
		tx.Discard(store.EntryTokens, t.scope, t.scope)
		t.scope, t.Seconds, t.PerProducer = tx.NewID(), seconds, perProducer
	}
}

// TokenCount is a running count of a stream's producers and tokens. The zero value starts a new count.
type TokenCount struct {
	Producers, Tokens int64

	producer, name string // the last token that was looked at
	counted        string // the last producer that was counted
}

// CountTokens does a bounded part of a count, and reports whether the count is complete.
func (s *Stream) CountTokens(tx *store.Tx, c *TokenCount) (done bool) {
	t := s.tokens
	if t == nil {
		return true
	}
	var producer, name []byte
	var time int64
	bytes, horizon := 0, t.expiryCutoff(tx)
	tx.Each(listTokens, []any{&producer, &name, &time}, func() bool {
		if time > horizon {
			c.Tokens++
			if c.counted != string(producer) {
				c.counted = string(producer)
				c.Producers++
			}
		}
		bytes += len(producer) + len(name)
		return bytes < store.PageBytes
	}, t.scope, []byte(c.producer), []byte(c.name))
	c.producer, c.name = string(producer), string(name)
	return bytes == 0
}

// FindToken returns the id of the entry that was added with a token, unless the token is unknown or has expired.
func (s *Stream) FindToken(tx *store.Tx, token Token) (id message.ID, found bool) {
	t := s.tokens
	found = t != nil && tx.Get(findToken, []any{(*idColumn)(&id)}, t.scope, []byte(token.Producer), []byte(token.Name), t.expiryCutoff(tx))
	return id, found
}

// CountDuplicate counts an entry that was dropped because its token was known.
func (s *Stream) CountDuplicate(tx *store.Tx) { s.changeTokens(tx).Duplicates++ }

// AddToken stores the token with which an entry was added.
func (s *Stream) AddToken(tx *store.Tx, token Token, id message.ID) {
	t, producer := s.changeTokens(tx), []byte(token.Producer)
	var turn int64
	tx.Get(lastTurn, []any{&turn}, t.scope, producer)
	turn++
	tx.Exec(insertToken, t.scope, producer, []byte(token.Name), turn, tx.Now(), id.String())
	if turn > t.PerProducer {
		tx.Exec(evictTokens, t.scope, producer, turn-t.PerProducer)
	}
	t.Added++
	tx.NoLaterThan(&t.sweep, tx.Now()+1000*t.Seconds+sweepLag)
}
