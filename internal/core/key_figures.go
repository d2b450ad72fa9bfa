package core

import "github.com/coney/coney/internal/store"

// KeyFigures counts the keys of all databases that something is happening to.
type KeyFigures struct {
	// Watched counts the keys that a client watches, and Blocking those that a client is blocked on. BlockingOnDelete
	// counts the blocking keys whose deletion would answer a client.
	Watched, Blocking, BlockingOnDelete int
	// Expired counts the keys that have expired since the broker started.
	Expired int64
}

// KeyFigures returns the current figures. It runs on the loop, and the caller must check [Session.RequireMonitor].
func (b *Broker) KeyFigures() KeyFigures { return b.keyFigures }

// Lookups counts the names that [Session.Key] has looked for.
type Lookups struct{ Found, Missing int64 }

// TakeLookups returns the session's lookups since the last call.
func (s *Session) TakeLookups() Lookups {
	taken := s.lookups
	s.lookups = Lookups{}
	return taken
}

func (l *Lookups) count(found bool) {
	if found {
		l.Found++
	} else {
		l.Missing++
	}
}

// MeanTimeToLive returns the mean number of milliseconds that a database's expiring keys have left. If there are many
// such keys, it takes the mean of a sample.
func (s *Session) MeanTimeToLive(tx *store.Tx, database int) int64 {
	const largestSample = 1000
	v := s.broker.vhosts[databaseName(database)]
	if v == nil || !s.mayEnter(v.name) {
		return 0
	}
	// The times are divided before they are added, since their sum could overflow.
	size := int64(min(len(v.expiring), largestSample))
	var mean, remainders, sampled int64
	for d := range v.expiring {
		left := max(d.expires-tx.Now(), 0)
		mean += left / size
		remainders += left % size
		sampled++
		if sampled == size {
			return mean + remainders/size
		}
	}
	return 0
}
