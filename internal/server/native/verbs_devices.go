package native

import (
	"cmp"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
)

type devicesOptions struct {
	listingOptions
	Source string `opt:"source" help:"only the devices of this stream or queue"`
}

func listDevices(_ []string, o *devicesOptions) statelessAction {
	o.Sort = cmp.Or(o.Sort, "attention")
	devices, totals := core.Devices(o.Source), deviceTotals{counted: map[string]*deviceMarks{}}
	countAndList := func(tx *store.Tx, s *core.Session) ([]core.Item[core.DeviceInfo], bool, error) {
		items, more, err := devices(tx, s)
		for _, item := range items {
			totals.add(item.Describe())
		}
		return items, more, err
	}
	return listing[core.DeviceInfo]{
		start: func() core.Listing[core.DeviceInfo] { return countAndList },
		counters: map[string]func(core.DeviceInfo) int64{
			"attention": needForAttention,
			"lag":       func(d core.DeviceInfo) int64 { return d.Behind() },
			"gaps":      func(d core.DeviceInfo) int64 { return d.Gaps },
			"missing":   func(d core.DeviceInfo) int64 { return d.Missing },
		},
		text:    func(d core.DeviceInfo) string { return searchable(d.Origin, d.Source) },
		summary: func() []option.Pair { return option.Pairs(totals) },
	}.answer(nil, &o.listingOptions)
}

// needForAttention ranks the silent devices first, and the longest silence first among them. Then come the lagging
// devices, those with gaps, the other devices, and the origins that never connect.
func needForAttention(d core.DeviceInfo) int64 {
	const group = 1 << 56
	switch {
	case d.State == core.DeviceSilent:
		return 5*group - d.LastHeard.UnixMilli()
	case d.Behind() > 0:
		return 3*group + min(d.Behind(), group-1)
	case d.Missing > 0:
		return 2*group + min(d.Missing, group-1)
	case d.State != core.DeviceNeverConnected:
		return group
	}
	return 0
}

// deviceTotals counts origins by name. An origin of several sources counts once in each total that any of them puts it in.
type deviceTotals struct {
	Origins   int `opt:"origins,always"`
	Devices   int `opt:"devices,always"` // the origins that have ever connected
	Connected int `opt:"connected,always"`
	Silent    int `opt:"silent,always"`
	Lagging   int `opt:"lagging,always"`
	WithGaps  int `opt:"with-gaps,always"`

	counted map[string]*deviceMarks
}

// deviceMarks says which totals include an origin.
type deviceMarks struct{ device, connected, silent, lagging, withGaps bool }

func (t *deviceTotals) add(d core.DeviceInfo) {
	marks := t.counted[d.Origin]
	if marks == nil {
		marks = new(deviceMarks)
		t.counted[d.Origin] = marks
		t.Origins++
	}
	countOnce := func(total *int, counted *bool, applies bool) {
		if applies && !*counted {
			*counted = true
			*total++
		}
	}
	countOnce(&t.Devices, &marks.device, d.State != core.DeviceNeverConnected)
	countOnce(&t.Connected, &marks.connected, d.Connected)
	countOnce(&t.Silent, &marks.silent, d.State == core.DeviceSilent)
	countOnce(&t.Lagging, &marks.lagging, d.Behind() > 0)
	countOnce(&t.WithGaps, &marks.withGaps, d.Gaps > 0)
}
