//go:build !race

package amqp_test

const raceDetector = false
