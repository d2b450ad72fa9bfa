package core

import "cmp"

// The states of a device.
const (
	DeviceConnected = "connected"
	DeviceSilent    = "silent"
	// DeviceNeverConnected is the state of an origin whose messages were merged, imported, pulled or passed on.
	DeviceNeverConnected = "never-connected"
	// DeviceUnknown is the state of a device in a file that is only being viewed, to which no device can connect.
	DeviceUnknown = "unknown"
)

// DeviceInfo describes an origin of one queue or stream, which is called its source.
type DeviceInfo struct {
	OriginInfo
	Source string `opt:"source,always"`
	Kind   string `opt:"kind,always"`
	State  string `opt:"state,always"`
	// Latest says that the source is a stream that keeps its newest entries.
	Latest bool `opt:"latest"`
}

// Behind returns the device's lag, or 0 if that is not known.
func (d *DeviceInfo) Behind() int64 { return *cmp.Or(d.Lag, new(int64)) }

// Devices lists the origins of the queues and streams that the session may see in its vhost, by source and then by name.
// If source is not empty, it lists the origins of only that queue or stream.
func Devices(source string) Listing[DeviceInfo] {
	var scan originScan
	return newListing(func(w *walk, add func(Item[DeviceInfo])) error {
		s := w.session
		visit := func(d *Destination) {
			if s.broker.origins.targets[d.id] {
				scan.resume(w, d, func(origin Item[OriginInfo]) {
					info := d.describeDevice(origin.Describe())
					add(Item[DeviceInfo]{origin.Name, func() DeviceInfo { return info }})
				})
			}
		}
		if source != "" {
			d, err := s.Destination(source)
			if err == nil {
				visit(d)
			}
			return err
		}
		return w.eachVhost(OwnVhost, func(v *vhost) {
			if len(s.broker.origins.targets) > 0 {
				w.destinationsIn(v, OwnVhost, visit)
			}
		})
	})
}

func (d *Destination) describeDevice(origin OriginInfo) DeviceInfo {
	info := DeviceInfo{OriginInfo: origin, Source: d.name, Kind: string(d.Kind), Latest: d.Stream != nil && d.Stream.Info().Latest}
	switch {
	case origin.Connected:
		info.State = DeviceConnected
	case origin.LastHeard.IsZero():
		info.State = DeviceNeverConnected
	case d.vhost.broker.config.View != "":
		info.State = DeviceUnknown
	default:
		info.State = DeviceSilent
	}
	return info
}
