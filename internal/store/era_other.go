//go:build !linux

package store

func bootAndFile(string) (place string, known bool) { return "", false }
