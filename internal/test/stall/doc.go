// Package stall measures how long one client's operation keeps the broker from answering the others.
//
// Its benchmarks run each operation at two sizes, N and 10 N, against a real server on loopback, while
// another client sends one PING after another. Cost that is not linear, or not sliced, shows as a figure
// that grows with the size. They report:
//
//   - stall-ms, the most processor time that the server used while one PING waited;
//   - cpu-ms, the processor time that the server used until the operation and its clean-up had ended;
//   - peak-MiB, the server's largest resident size meanwhile;
//   - ns/op, how long the operation took.
//
// Processor time and memory are read on Linux only. Elsewhere, stall-ms is time on the clock.
// CONEY_BIN names a binary to measure instead of this source.
//
//	go test ./internal/test/stall -run - -bench . -benchtime 1x
package stall
