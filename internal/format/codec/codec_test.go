package codec

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/coney/coney/message"
)

// Whatever a file holds, decoding must not panic, and what decodes must survive another round.
func FuzzStoredProperties(f *testing.F) {
	f.Add(`{"type":"","ttl":0,"priority":9,"timestamp":-1,"transient":true}`, `{"a":[1,2.5,{"b":null}],"\udcff":"\ud83d\ude00"}`)
	f.Add(`{"header-types":"xDfTbA"}`, `{"x":"/w==","d":"-15e-1","f":"NaN","t":1,"b":-128,"a":[]}`)
	f.Add(`{"ttl":`, `{"a":[[[[`)
	f.Fuzz(func(t *testing.T, properties, headers string) {
		var first, second message.Message
		if Decode(&first, properties, headers) != nil {
			return
		}
		properties, headers = Encode(&first)
		for _, text := range []string{properties, headers} {
			if text != "" && !json.Valid([]byte(text)) {
				t.Fatalf("%q is not JSON", text)
			}
		}
		if err := Decode(&second, properties, headers); err != nil || !reflect.DeepEqual(first, second) {
			t.Fatalf("%+v came back from %s and %s as %+v, %v", first, properties, headers, second, err)
		}
	})
}

func TestKindsAreStoredOnlyWhereJSONWouldLoseThem(t *testing.T) {
	for want, table := range map[string]message.Table{
		`{"s":"x","n":5,"f":0.5} `: {{Name: "s", Value: message.String("x")}, {Name: "n", Value: message.Int(5)}, {Name: "f", Value: message.Float(0.5)}},
		`{"s":"x","f":1} Sd`:       {{Name: "s", Value: message.String("x")}, {Name: "f", Value: message.Float(1)}},
		`{"a":[7]} AI`:             {{Name: "a", Value: message.Array(message.IntOf(message.KindInt32, 7))}},
	} {
		if object, kinds := EncodeTable(table); object+" "+kinds != want {
			t.Errorf("got %s %s, want %s", object, kinds, want)
		}
	}
}
