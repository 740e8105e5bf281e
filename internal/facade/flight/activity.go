package flight

import "time"

// Activity is what one rank is doing in one group at this moment.
type Activity struct {
	Collectives Lane `json:"collectives"`
	Transfers   Lane `json:"transfers"`
}

// Lane is the activity of a rank's collectives, or of its sends and receives. The two wait
// independently. Ranks are those of the group.
type Lane struct {
	// Running is the oldest unfinished call, or among transfers the oldest with the awaited rank. It may be nil.
	Running *Call `json:"running,omitempty"`
	// Awaited is the rank that the lane waits for. It is -1 for none, for any, and if the backend cannot tell.
	Awaited int `json:"awaited"`
	// Waiting is the total since the group formed, and includes a wait that is going on.
	Waiting time.Duration `json:"waiting"`
	// WaitedFor has, by rank, the part of Waiting whose peer is known. It is empty on a custom backend.
	WaitedFor []time.Duration `json:"waited_for,omitempty"`
}
