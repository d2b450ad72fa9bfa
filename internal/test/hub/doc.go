// Package hub tests what a broker knows about the devices that send to it: their connections, their newest entries,
// and the users that are tied to them.
package hub
