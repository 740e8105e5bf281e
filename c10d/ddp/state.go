package ddp

import (
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/tensor"
)

// State returns the parameters and buffers by name, as package checkpoint takes them. Add the
// optimiser's tensors to the map to save them too. A checkpoint holds rank 0's values: delete the
// names whose values differ by rank, such as those of [Config.Ignore], and save them apart.
//
// It fails if two have one name, since a checkpoint would then lose one of them.
func (m Module) State() (map[string]tensor.Tensor, error) {
	state, owners := map[string]tensor.Tensor{}, map[string]int{}
	for i, value := range m.values() {
		if !isSet(value) {
			continue // an ignored one needs no value
		}
		name := m.name(i)
		if first, taken := owners[name]; taken {
			return nil, fault.Newf(fault.ErrInvalid, "ddp: %s and %s have one name: give each its own", m.label(first), m.label(i))
		}
		state[name], owners[name] = value, i
	}
	return state, nil
}
