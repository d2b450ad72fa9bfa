package brokertest

import (
	"flag"
	"fmt"
	"os/exec"
	"runtime"
	"strconv"
)

// SetParallel lets at least n parallel tests run at once, unless -parallel is given. The default is one for each
// processor, which leaves the processors idle if the tests mostly wait. Call it in TestMain, before flags are parsed.
func SetParallel(n int) {
	if err := flag.Set("test.parallel", strconv.Itoa(max(n, runtime.GOMAXPROCS(0)))); err != nil {
		panic(err)
	}
}

// Build builds the coney binary at path. For tests it uses no profile, so that it reuses the packages that go test has
// compiled, and it leaves out the debug information, which is slow to link. Benchmarks get what a plain go build makes.
func Build(path string) error {
	flag.Parse()
	args := []string{"build", "-o", path}
	if flag.Lookup("test.bench").Value.String() == "" {
		args = append(args, "-pgo=off", "-ldflags=-s -w")
	}
	out, err := exec.Command("go", append(args, "github.com/coney/coney")...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("build: %w\n%s", err, out)
	}
	return nil
}
