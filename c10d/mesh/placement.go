package mesh

import "github.com/goc10d/goc10d/c10d"

// A Placement says that a tensor is this rank's [Chunk], along Dim, of one that is Length long there and is
// divided among Group, as under tensor or expert parallelism. The zero value says that the tensor is whole.
//
// The gradient of a part is that of the mean of the losses on Group's ranks. Under tensor parallelism they
// all have one loss. Where each has a batch of its own, as with experts, divide the sum by the group's size.
type Placement struct {
	Group       *c10d.Group
	Dim, Length int
}
