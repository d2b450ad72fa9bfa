package resp

// transaction is the commands between MULTI and EXEC.
type transaction struct {
	commands []command
	size     int
	aborted  bool
	running  bool
}

// commandOverhead is charged for each queued command besides its arguments.
const commandOverhead = 128

func (c *connection) executing() bool { return c.transaction != nil && c.transaction.running }

// refuse rejects a command before it runs. If a transaction is open, its EXEC will then fail.
func (c *connection) refuse(cmd *command, cause error) error {
	if cmd.spec != nil {
		c.server.stats.commands[cmd.spec.index].rejected++
	}
	if cmd.spec != nil && cmd.spec.name == "exec" {
		c.endTransaction()
		return replyError("EXECABORT Transaction discarded because of: " + errorText(cause))
	}
	if t := c.transaction; t != nil {
		t.aborted, t.commands = true, nil
		c.Unretain(c.Retained())
	}
	return cause
}

func (c *connection) enqueue(cmd *command) error {
	t := c.transaction
	if !t.aborted {
		t.size += cmd.size + commandOverhead
		if t.size > c.server.limits.command {
			return c.refuse(cmd, errorf("ERR the transaction is larger than the limit of %d bytes", c.server.limits.command))
		}
		if err := c.Retain(cmd.size + commandOverhead); err != nil {
			return c.refuse(cmd, errorf("ERR %v", err))
		}
		t.commands = append(t.commands, *cmd)
	}
	c.raw("+QUEUED\r\n")
	return nil
}

// endTransaction ends the transaction and the watch, and reports whether a watched key had changed.
func (c *connection) endTransaction() bool {
	c.transaction = nil
	c.Unretain(c.Retained())
	return c.Session.Unwatch(c.tx, &c.watch)
}

func (c *connection) multi([]string) error {
	if c.transaction != nil {
		return replyError("ERR MULTI calls can not be nested")
	}
	c.transaction = &transaction{}
	c.ok()
	return nil
}

func (c *connection) discard([]string) error {
	if c.transaction == nil {
		return replyError("ERR DISCARD without MULTI")
	}
	c.endTransaction()
	c.ok()
	return nil
}

func (c *connection) exec([]string) error {
	t := c.transaction
	if t == nil {
		return replyError("ERR EXEC without MULTI")
	}
	changed := c.endTransaction()
	if t.aborted {
		return replyError("EXECABORT Transaction discarded because of previous errors.")
	} else if changed {
		c.nullArray()
		return nil
	}
	c.transaction, t.running = t, true
	c.array(len(t.commands))
	exec := c.current
	for i := range t.commands {
		c.current = &t.commands[i]
		if err := c.run(c.current); err != nil {
			c.error(err)
		}
	}
	c.transaction, c.current = nil, exec
	for _, p := range c.pages {
		p.snapshot.Unlimited = false
	}
	return nil
}

// maxWatched is the most keys that one connection may watch, and the most subscriptions of one kind that it may have.
const maxWatched = 1 << 16

func (c *connection) watchKeys(keys []string) error {
	if c.transaction != nil {
		return replyError("ERR WATCH inside MULTI is not allowed")
	}
	if c.watch.Len()+len(keys) > maxWatched {
		return errorf("ERR a connection can watch at most %d keys", maxWatched)
	}
	for _, key := range keys {
		if err := c.Session.Watch(c.tx, &c.watch, key); err != nil {
			return err
		}
	}
	c.ok()
	return nil
}

func (c *connection) unwatch([]string) error {
	c.Session.Unwatch(c.tx, &c.watch)
	c.ok()
	return nil
}
