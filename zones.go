//go:build !darwin

package main

// Schedules need time zones on a device that has no database of them. macOS always has one.
import _ "time/tzdata"
