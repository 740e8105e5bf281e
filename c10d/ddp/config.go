package ddp

import (
	"errors"
	"fmt"

	"github.com/goc10d/goc10d/tensor"
)

// PyTorch's sizes. The first bucket is small so that communication starts early.
const (
	firstBucketBytes     = 1 << 20
	laterBucketBytes     = 25 << 20
	broadcastBufferBytes = 250 << 20
)

// Config tunes a DDP. The zero value suits most models. All ranks pass the same, devices apart.
type Config struct {
	// BucketBytes is the size at which a bucket of gradients counts as full. A gradient is never
	// split, so a bucket can be larger. Zero means 1 MiB for the first bucket and 25 MiB for the rest.
	BucketBytes int
	// BucketViews keeps the gradients in memory from [c10d.Group.Alloc], so that none is copied.
	// The backward pass must write to the views that [DDP.Grad] returns, which start as zeros and
	// never move. Param.Grad then only says that a parameter trains, and may be its Value.
	BucketViews bool
	// Hook reduces each bucket in place of the plain average.
	Hook Hook

	// Ignore names parameters and buffers that are never compared, broadcast or averaged. A part of a
	// tensor needs a Placement, not this.
	Ignore []string
	// MayDiffer lets the replicas' parameters differ, as when ranks make updates of their own between two
	// calls of Sync. Without it, Sync compares a sample of each parameter in steps 1, 2, 4, 8, 16 and every 32nd.
	MayDiffer bool
	// LocalBuffers lets each rank keep its own buffers once New has broadcast them.
	LocalBuffers bool
	// FindUnused takes a parameter that was not marked with [DDP.Ready] since the last Sync for
	// unused on this rank. See [DDP.Used].
	FindUnused bool
	// Uneven lets the ranks take different numbers of steps before they call [DDP.Join].
	Uneven bool
	// DivideByActive averages over the ranks that have not called Join yet, instead of over all.
	DivideByActive bool

	// DeviceIDs holds the device to which [DDP.Forward] moves inputs, which is that of all the
	// parameters. It stays empty for a module on the CPU or on several devices.
	DeviceIDs []tensor.Device
	// OutputDevice is where Forward moves outputs. It needs DeviceIDs. The zero value stands for
	// the device named there.
	OutputDevice tensor.Device
}

func (c Config) validate() error {
	switch {
	case c.BucketBytes < 0:
		return fmt.Errorf("BucketBytes is negative: %d", c.BucketBytes)
	case c.DivideByActive && !c.Uneven:
		return errors.New("DivideByActive needs Uneven")
	}
	return nil
}

// describe returns a line for each setting that the ranks must agree on.
func (c Config) describe() []string {
	return []string{
		fmt.Sprint("BucketBytes ", c.BucketBytes),
		fmt.Sprint("BucketViews ", c.BucketViews),
		fmt.Sprint("Hook set ", c.Hook != nil),
		fmt.Sprint("MayDiffer ", c.MayDiffer),
		fmt.Sprint("LocalBuffers ", c.LocalBuffers),
		fmt.Sprint("FindUnused ", c.FindUnused),
		fmt.Sprint("Uneven ", c.Uneven),
		fmt.Sprint("DivideByActive ", c.DivideByActive),
	}
}

func (c Config) ignored() map[string]bool {
	set := make(map[string]bool, len(c.Ignore))
	for _, name := range c.Ignore {
		set[name] = true
	}
	return set
}

func (c Config) bucketLimits() []int {
	if c.BucketBytes > 0 {
		return []int{c.BucketBytes}
	}
	return []int{firstBucketBytes, laterBucketBytes}
}
