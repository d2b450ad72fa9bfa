package forward_test

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/test/brokertest"
)

// Each device's clock is behind the previous device's, so the time cannot distinguish new messages from duplicates.
func TestDevicesClonedFromAForwardingFileLoseNoMessages(t *testing.T) {
	for _, kind := range []string{"stream", "queue"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			path, hub := brokertest.Path(t), brokertest.Open(t)
			image := brokertest.OpenAt(t, path, broker.Options{})
			declare(t, image, kind)
			must(t, image.DeclareForward(t.Context(), "x", "coney://"+listen(t, hub, "coney"), broker.ForwardOptions{}))
			run(t, image)
			publish(t, image, numbers(0, 5))
			await(t, image, caughtUp)
			must(t, image.Close())

			image = brokertest.OpenAt(t, path, broker.Options{})
			publish(t, image, numbers(5, 10)) // every device will send these
			must(t, image.Close())
			content, err := os.ReadFile(path)
			must(t, err)

			for n := 1; n <= 3; n++ {
				options := core.Config{Clock: func() time.Time { return time.Now().Add(-time.Duration(n) * time.Hour) }}
				path := brokertest.Path(t)
				must(t, os.WriteFile(path, content, 0o600))
				device := brokertest.OpenConfig(t, path, options)
				run(t, device)
				await(t, device, caughtUp)
				publish(t, device, numbers(10*n, 10*n+10))
				await(t, device, caughtUp)
			}
			if _, got := drain(t, hub, "x"); !slices.Equal(got, numbers(0, 40)) {
				t.Errorf("the hub has %v", got)
			}
		})
	}
}
