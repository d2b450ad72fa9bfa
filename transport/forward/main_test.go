package forward_test

import (
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
)

func TestMain(m *testing.M) {
	brokertest.SetParallel(6) // the tests mostly wait for slow links and timeouts
	m.Run()
}
