//go:build !linux

package store

func whereabouts(string) (place string, known bool) { return "", false }
