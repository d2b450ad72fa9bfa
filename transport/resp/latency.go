package resp

// coney has no slow log and keeps no latency samples. Monitors ask for both on every visit, so these commands answer as
// they do in a Redis where both are turned off. CONFIG GET shows the settings of such a Redis.

func (c *connection) slowLogGet(args []string) error {
	if len(args) > 1 {
		return c.errSubcommand()
	}
	if len(args) == 1 {
		if _, err := atLeast(args[0], -1, "ERR count should be greater than or equal to -1"); err != nil {
			return err
		}
	}
	c.array(0)
	return nil
}

func (c *connection) slowLogLen([]string) error {
	c.int(0)
	return nil
}

func (c *connection) latencyLatest([]string) error {
	c.array(0)
	return nil
}

func (c *connection) latencyHistogram([]string) error {
	c.pairs(0)
	return nil
}
