package store

// Origin says where a message was first stored, if that was in another file.
type Origin struct {
	// Name is for people: a device or a file.
	Name string
	// Stream and Offset tell the message from every other: the identity of what it was read from,
	// with its era if it has one, and its place there.
	Stream string
	Offset int64
	// Time is the wall time at which it was stored there.
	Time int64
}
