package native

import (
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/stream"
)

func listSuperStreams(args []string, o *listingOptions) statelessAction {
	return listing[core.SuperStreamInfo]{
		start: core.SuperStreams,
		counters: map[string]func(core.SuperStreamInfo) int64{
			"partitions": func(s core.SuperStreamInfo) int64 { return int64(s.Partitions) },
			"length":     func(s core.SuperStreamInfo) int64 { return s.Length },
			"bytes":      func(s core.SuperStreamInfo) int64 { return s.Bytes },
			"consumers":  func(s core.SuperStreamInfo) int64 { return int64(s.Consumers) },
		},
	}.answer(args, o)
}

func listPartitions(args []string, o *listingOptions) statelessAction {
	describe := func(_ *store.Tx, s *core.Session) ([]core.PartitionInfo, error) { return s.DescribePartitions(args[0]) }
	return listing[core.PartitionInfo]{
		start: func() core.Listing[core.PartitionInfo] { return core.ListOf(describe) },
		counters: map[string]func(core.PartitionInfo) int64{
			"length":    func(p core.PartitionInfo) int64 { return p.Length },
			"bytes":     func(p core.PartitionInfo) int64 { return p.Bytes },
			"consumers": func(p core.PartitionInfo) int64 { return int64(p.Consumers) },
		},
		text: func(p core.PartitionInfo) string { return searchable(p.Name, p.Key) },
	}.answer(args, o)
}

func listOffsets(args []string, o *listingOptions) statelessAction {
	return listing[stream.OffsetInfo]{
		start:    func() core.Listing[stream.OffsetInfo] { return core.Offsets(args[0]) },
		counters: map[string]func(stream.OffsetInfo) int64{"lag": func(o stream.OffsetInfo) int64 { return o.Lag }},
	}.answer(args, o)
}

func listGroups(args []string, o *listingOptions) statelessAction {
	return listing[stream.GroupInfo]{
		start: func() core.Listing[stream.GroupInfo] { return core.Groups(args[0]) },
		counters: map[string]func(stream.GroupInfo) int64{
			"consumers": func(g stream.GroupInfo) int64 { return int64(g.Consumers) },
			"pending":   func(g stream.GroupInfo) int64 { return g.Pending },
			"lag":       func(g stream.GroupInfo) int64 { return g.Lag },
		},
	}.answer(args, o)
}

func listGroupConsumers(args []string, o *listingOptions) statelessAction {
	return listing[core.GroupConsumerInfo]{
		start: func() core.Listing[core.GroupConsumerInfo] { return core.GroupConsumers(args[0], args[1]) },
		counters: map[string]func(core.GroupConsumerInfo) int64{
			"pending": func(c core.GroupConsumerInfo) int64 { return c.Pending },
			"idle":    func(c core.GroupConsumerInfo) int64 { return c.Idle.Milliseconds() },
		},
	}.answer(args, o)
}
