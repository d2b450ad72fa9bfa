package cli

import (
	"testing"
)

func TestThePasswordOfEveryKindOfURLIsFound(t *testing.T) {
	for _, start := range []string{"coney", "amqps", "redis", "mqtt", "--to=mqtts", "AMQP"} {
		if found := passwordInURL.FindStringSubmatch(start + "://u:secret@host"); found == nil || found[1] != "secret" {
			t.Errorf("%s: found %q", start, found)
		}
	}
}
