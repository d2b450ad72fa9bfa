package broker_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// Imports point one way, and an app that embeds the broker pays for no command line or server.
func TestImportsPointOneWay(t *testing.T) {
	const module = "github.com/coney/coney/"
	layers := []string{"message", "internal/store", "queue", "stream", "internal/core", "broker", "transport/", "internal/cli"}
	layerOf := func(name string) int {
		return slices.IndexFunc(layers, func(layer string) bool { return strings.HasPrefix(name, module+layer) })
	}
	out, err := exec.Command("go", "list", "-f", "{{.ImportPath}} {{join .Deps \" \"}}", "../...").Output()
	must(t, err)
	for line := range strings.Lines(string(out)) {
		names := strings.Fields(line)
		for _, imported := range names[1:] {
			if own := layerOf(names[0]); own >= 0 && layerOf(imported) > own && names[0] != module+"internal/test/brokertest" {
				t.Errorf("%s imports %s", names[0], imported)
			}
			heavy := slices.ContainsFunc([]string{"net/http", "urfave", "websocket", "prometheus", "raft", "amqp"}, func(part string) bool {
				return strings.Contains(imported, part)
			})
			if heavy && names[0] == module+"broker" {
				t.Errorf("broker imports %s", imported)
			}
		}
	}
}
