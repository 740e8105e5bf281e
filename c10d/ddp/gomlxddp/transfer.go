package gomlxddp

import (
	"fmt"

	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"

	"github.com/goc10d/goc10d/tensor"
)

// bufferBytes is the most that is packed for one collective on the host: PyTorch's size of a bucket.
const bufferBytes = 25 << 20

// broadcast gives the other ranks new tensors with the root's values, which the headers describe. Only the
// root's values are read, and only the others get a result. A value arrives where the root has it.
func (r *run) broadcast(headers []header, values []*tensors.Tensor, root int) ([]*tensors.Tensor, error) {
	if r.group.Size() == 1 {
		return nil, nil
	}
	received := make([]*tensors.Tensor, len(headers))
	for _, onDevice := range []bool{true, false} {
		var indexes []int
		var parts []shapes.Shape
		var sent []*tensors.Tensor
		for i, h := range headers {
			if _, known := elementTypes[h.DType]; onDevice == (h.OnDevice && known && h.shape().Size() > 0) {
				indexes, parts = append(indexes, i), append(parts, h.shape())
				if r.group.Rank() == root {
					sent = append(sent, values[i])
				}
			}
		}
		if len(parts) == 0 {
			continue
		}
		transfer := r.broadcastOnHost
		if onDevice {
			transfer = r.broadcastOnDevice
		}
		arrived, err := transfer(parts, sent, root)
		if err != nil {
			return nil, err
		}
		for i, value := range arrived {
			received[indexes[i]] = value
		}
	}
	return received, nil
}

// broadcastOnDevice sends one flat tensor for each dtype.
func (r *run) broadcastOnDevice(parts []shapes.Shape, sent []*tensors.Tensor, root int) ([]*tensors.Tensor, error) {
	isRoot := r.group.Rank() == root
	flats, err := r.device.call(fmt.Sprint("flatten", parts), func(g *graph.Graph, values []*graph.Node) (flats []*graph.Node) {
		if isRoot {
			return flatten(values)
		}
		for _, shape := range flatShapes(parts) {
			flats = append(flats, graph.Zeros(g, shape))
		}
		return flats
	}, sent)
	if err != nil {
		return nil, err
	}
	defer release(flats...)
	err = r.device.withViews(flats, func(views []tensor.Tensor) error {
		for _, view := range views {
			if err := r.group.Broadcast(r.ctx, view, root); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil || isRoot {
		return nil, err
	}
	return r.device.call(fmt.Sprint("unflatten", parts), func(g *graph.Graph, flats []*graph.Node) []*graph.Node {
		return unflatten(g, flats, parts)
	}, flats)
}

// broadcastOnHost sends bytes, so that it also serves the types that only GoMLX knows.
func (r *run) broadcastOnHost(parts []shapes.Shape, sent []*tensors.Tensor, root int) (received []*tensors.Tensor, err error) {
	views := make([]tensor.Tensor, len(parts))
	for i, part := range parts {
		var data []byte
		if r.group.Rank() == root {
			data, err = bytesOf(sent[i])
		} else {
			received = append(received, tensors.FromShape(part))
			data, err = mutableBytesOf(received[i])
		}
		if err != nil {
			return nil, err
		}
		views[i] = tensor.Of(data)
	}
	return received, r.group.BroadcastCoalesced(r.ctx, views, root, bufferBytes)
}
