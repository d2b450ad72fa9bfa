package core

import (
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// listEngine is the engine of a list. A list takes no published messages, consumers or policies. list.go has the
// operations that only a list has.
type listEngine struct{ d *Destination }

func (e listEngine) admit(*store.Tx, *message.Message, queue.Admitted) error { return e.d.refuseList() }

func (listEngine) add(*store.Tx, *message.Message, queue.Past, *store.Origin) place {
	panic("a list admits no message")
}

func (e listEngine) subscribe(*store.Tx, *Consumer) error { return e.d.refuseList() }

func (e listEngine) browse(tx *store.Tx, from, _ stream.Position, count int) (Page, error) {
	d := e.d
	start, err := d.browseStart(from)
	if err != nil {
		return Page{}, err
	}
	page := Page{From: d, Next: min(start, d.List.Len())}
	for _, item := range d.List.Read(tx, paged.Range{From: page.Next, To: page.Next + int64(count)}) {
		if item.Body != nil { // or else its row is damaged
			m := &message.Message{Key: d.name, Body: item.Body}
			page.Rows = append(page.Rows, store.MessageRow{Message: m, RowID: page.Next, Time: item.Time, Size: len(m.Body)})
		}
		page.Next++
	}
	if page.Next >= d.List.Len() {
		page.Next = -1
	}
	return page, nil
}

func (e listEngine) counts() DestinationCounts { return DestinationCounts{Ready: e.d.List.Len()} }
func (e listEngine) traffic() *store.Traffic   { return &e.d.List.Traffic }
func (listEngine) definition() QueueDefinition { return QueueDefinition{} }

func (listEngine) policyKind() string             { return "" }
func (listEngine) applyPolicy(*store.Tx, *policy) {}

// start connects a new or loaded list to its vhost. As in Redis, a list is deleted when it becomes empty.
func (e listEngine) start(tx *store.Tx) {
	d := e.d
	d.List.Changed = func(tx *store.Tx) {
		if d.List.Len() == 0 {
			d.delete(tx)
		} else {
			d.changed(tx)
		}
	}
	d.startKey(tx)
}

func (e listEngine) thaw(tx *store.Tx)  { e.d.armExpiry(tx) }
func (e listEngine) stop(tx *store.Tx)  { e.d.stopKey(tx) }
func (e listEngine) erase(tx *store.Tx) { e.d.List.Delete(tx) }
