package e2e

import (
	"net"
	"os/exec"
	"strings"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
)

func TestReplayToMosquitto(t *testing.T) {
	s := newShell(t)
	s.certify("hub.pem", "hub", s.certify("ca.pem", "ca", nil))
	brokertest.Must(t, exec.Command(brokertest.Program(t, "mosquitto_passwd"), "-c", "-b", s.path("users"), "ada", "hunter2").Run())
	address := brokertest.Mosquitto(t, "certfile "+s.path("hub.pem"), "keyfile "+s.path("hub.pem"), "allow_anonymous false", "password_file "+s.path("users"))
	s.feed(`{"stream":"s","key":"spBv1/0.a","headers":{"x-mqtt-retain":true,"x-mqtt-qos":2,"unit":"K"},"body":"kept"}
		{"stream":"s","key":"nobody.listens","body":"x"}
		{"stream":"s","key":"a.#","body":"y"}`, "import")

	to := " --to mqtts://ada@" + address + "?cacertfile=ca.pem"
	s.refuses("replay --stream s"+to, 1, "the broker refused: not authorized")
	s.refuses("replay --stream s --to mqtts://"+address, 1, "unknown authority")
	s.refuses("replay --stream s --to mqtt://"+address, 1, "TLS")
	s.refuses("replay --stream s --to mqtt://"+address+"/topic", 2, "has no path")
	for _, flag := range []string{"--as other", "--exchange e", "--original"} {
		s.refuses("replay --stream s "+flag+to, 2, "does not apply to MQTT")
	}
	s.variables = []string{"CONEY_TARGET_PASSWORD=hunter2"}
	s.expect("replay --stream s --through 0"+to, "replayed 1 message\n")
	s.refuses("replay --stream s --through 1"+to, 0, "dropped 1 message that matched no subscription")
	s.refuses("replay --stream s"+to, 1, `without + or # after 2 messages; to resume, add --from 2`)

	host, port, _ := net.SplitHostPort(address)
	got, err := exec.CommandContext(t.Context(), brokertest.Program(t, "mosquitto_sub"), "-h", host, "-p", port, "--cafile", s.path("ca.pem"),
		"-u", "ada", "-P", "hunter2", "-V", "5", "-q", "2", "-t", "#", "-C", "1", "-W", "30", "-F", "%t %q %r %P %p").CombinedOutput()
	if want := "spBv1.0/a 2 1 unit:K kept"; err != nil || strings.TrimSpace(string(got)) != want {
		t.Errorf("mosquitto_sub gave %q, %v; want %q", got, err, want)
	}
}
