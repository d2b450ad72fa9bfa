package core

import "github.com/coney/coney/internal/store"

// Refuse records a numbered publication that its transport could not even pass to Publish, so that
// the producer's later ones cannot overtake it.
func (s *Session) Refuse(tx *store.Tx, producer string, seq int64) {
	if v, err := s.vhost(); err == nil {
		_, _, _ = s.broker.dedup.checkSeq(tx, v, Publication{Producer: producer, Seq: seq}) // it is refused either way
	}
}
