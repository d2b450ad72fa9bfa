package conn

// StageHeld stages what has been staged in an Outbox that belongs to no connection, and empties that.
func (o *Outbox) StageHeld(held *Outbox) {
	for _, c := range held.staged {
		o.AppendBody(c.bytes)
	}
	o.AppendBody(held.Staged)
	held.discard()
}
