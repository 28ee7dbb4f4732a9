//go:build !linux

package unixsock

// Query finds no socket.
func Query(uint32) (Socket, bool) { return Socket{}, false }
