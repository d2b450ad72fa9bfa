package rabbit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/option"
)

// Forward is a forwarding rule in a document. Only coney has this section, and RabbitMQ ignores it. A rule is an object
// with the members of forwardFields.
type Forward struct{ json.RawMessage }

type forwardFields struct {
	Vhost  string `opt:"vhost"`
	Source string `opt:"source"`
	URL    string `opt:"url"`
	core.ForwardOptions
}

// ForwardOf returns a rule as a document has it.
func ForwardOf(f core.ForwardDefinition) Forward {
	return Forward{json.RawMessage(option.JSON(forwardFields(f)))}
}

func (in *Import) addForwards(all jsonx.Raw) error {
	if all != "" && !all.IsArray() {
		in.skip("the member %s, which is not a list", forwardsSection)
	}
	for i, rule := range slices.Collect(all.Elements()) {
		var fields forwardFields
		var err error
		for name, raw := range jsonx.Raw(strings.Clone(string(rule))).Members() {
			if raw != "null" { // the document's other members have _ where options have -
				err = cmp.Or(err, option.Set(&fields, option.PairOf(strings.ReplaceAll(name, "_", "-"), raw)))
			}
		}
		if err == nil && (fields.Source == "" || fields.URL == "") {
			err = fault.Invalid("it must be an object with a source and a url")
		}
		if err != nil {
			return fmt.Errorf("item %d of forwards: %w", i+1, err)
		}
		fields.Vhost = cmp.Or(in.into, fields.Vhost)
		in.Forwards = append(in.Forwards, core.ForwardDefinition(fields))
	}
	return nil
}
