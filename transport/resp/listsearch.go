package resp

import (
	"math"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/queue"
)

func (c *connection) lrem(args []string) error {
	count, err := atLeast(args[1], -math.MaxInt64, errNotInteger)
	if err != nil {
		return err
	}
	d, err := c.Session.Key(c.tx, args[0], core.ListKind, core.Write)
	if err != nil {
		return err
	}
	if d == nil {
		c.int(0)
		return nil
	}
	from := queue.Left
	if count < 0 {
		from, count = queue.Right, -count
	}
	removal := d.List.Remove(bytesOf(args[2]), from, count)
	return c.inSteps(func() error {
		if !removal.Step(c.tx) {
			return errMore
		}
		c.int(removal.Removed)
		return nil
	}, d)
}

func parseSearch(args []string) (search queue.Search, many bool, err error) {
	rank := int64(1)
	search.Count = 1
	for o := (options{args}); o.more() && err == nil; {
		switch {
		case o.valued("rank"):
			rank, err = atLeast(o.next(), -math.MaxInt64, errNotInteger)
			if rank == 0 && err == nil {
				err = replyError("ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... " +
					"or use negative to start from the end of the list")
			}
		case o.valued("count"):
			search.Count, err = atLeast(o.next(), 0, "ERR COUNT can't be negative")
			many = true
		case o.valued("maxlen"):
			search.Within, err = atLeast(o.next(), 0, "ERR MAXLEN can't be negative")
		default:
			err = errSyntax
		}
	}
	search.From, search.Skip = queue.Left, rank-1
	if rank < 0 {
		search.From, search.Skip = queue.Right, -rank-1
	}
	return search, many, err
}

func (c *connection) lpos(args []string) error {
	search, many, err := parseSearch(args[2:])
	if err != nil {
		return err
	}
	d, err := c.Session.Key(c.tx, args[0], core.ListKind, core.Read)
	if err != nil {
		return err
	}
	start, n := c.mark(), 0
	finish := func() {
		if many {
			start.header('*', n)
		} else if n == 0 {
			c.null()
		}
	}
	if d == nil {
		finish()
		return nil
	}
	finder := d.List.Find(bytesOf(args[1]), search)
	return c.inSteps(func() error {
		for _, index := range finder.Next(c.tx) {
			c.int(index)
			n++
		}
		if !finder.Done() {
			return errMore
		}
		finish()
		return nil
	}, d)
}
