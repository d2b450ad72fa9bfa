//go:build !unix

package serve

import "net"

// listenPrivately leaves the socket to the access rules of its folder.
func listenPrivately(path string) (net.Listener, error) { return net.Listen("unix", path) }

func isListening(net.Listener) bool { return true }
