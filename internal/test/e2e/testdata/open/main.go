// Command open opens the file that its argument names, as a broker would, and so migrates it. It stands in for a later
// release, since it is much quicker to build than coney.
package main

import (
	"log"
	"log/slog"
	"os"

	"github.com/coney/coney/internal/store"
)

func main() {
	s, err := store.Open(store.Config{Path: os.Args[1], Log: slog.New(slog.DiscardHandler), Load: func(*store.Tx, bool) {}, Drop: func(error, bool) {}})
	if err == nil {
		err = s.Close()
	}
	if err != nil {
		log.Fatal(err)
	}
}
