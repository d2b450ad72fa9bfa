// Package e2e tests the built binary as its users run it: real processes, signals, pipes and files.
package e2e
