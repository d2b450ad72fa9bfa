package amqp

import (
	"slices"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/message"
)

// originArgument is the argument with which a stream's consumer asks for each entry's origin. Other consumers get the
// publisher's headers unchanged, whatever their names.
const originArgument = "x-stream-origin"

// wantsOrigins reads originArgument from the arguments of a consumer of d. of names d in an error.
func wantsOrigins(arguments message.Table, d *core.Destination, of string) (bool, error) {
	value, given := arguments.Get(originArgument)
	if !given {
		return false, nil
	}
	wanted, isBool := value.Bool()
	switch {
	case !isBool:
		return false, preconditionFailed.because("invalid arg '%s' for %s: it must be a boolean", originArgument, of)
	case wanted && d.Stream == nil:
		return false, preconditionFailed.because("invalid arg '%s' for %s: only a stream keeps origins", originArgument, of)
	}
	return wanted, nil
}

// withOrigin returns a copy of m whose origin headers are those of origin, which may be nil.
func withOrigin(m *message.Message, origin *message.Origin) *message.Message {
	labelled := *m
	labelled.Headers = slices.DeleteFunc(slices.Clone(m.Headers), func(f message.Field) bool { return core.IsOriginField(f.Name) })
	if origin != nil {
		labelled.Headers = append(labelled.Headers,
			message.Field{Name: core.OriginField, Value: message.String(origin.Name)},
			message.Field{Name: core.OriginOffsetField, Value: message.Int(origin.Offset)},
			message.Field{Name: core.OriginTimeField, Value: message.Int(origin.Time.UnixMilli())})
	}
	return &labelled
}
