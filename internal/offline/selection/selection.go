// Package selection chooses and redacts the messages that a command takes from a file.
package selection
