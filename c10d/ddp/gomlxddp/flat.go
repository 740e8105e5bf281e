package gomlxddp

import (
	"context"
	"slices"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/ml/model"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
)

// flatten joins nodes end to end, into one vector for each dtype that has elements, in the order of the dtypes.
func flatten(nodes []*graph.Node) (flats []*graph.Node) {
	for _, flat := range flatShapes(shapesOf(nodes)) {
		var parts []*graph.Node
		for _, node := range nodes {
			if size := node.Shape().Size(); node.DType() == flat.DType && size > 0 {
				parts = append(parts, graph.Reshape(node, size))
			}
		}
		flats = append(flats, graph.Concatenate(parts, 0))
	}
	return flats
}

// unflatten undoes flatten for nodes of the given shapes.
func unflatten(g *graph.Graph, flats []*graph.Node, parts []shapes.Shape) []*graph.Node {
	nodes, offsets := make([]*graph.Node, len(parts)), map[dtypes.DType]int{}
	for i, part := range parts {
		if part.Size() == 0 {
			nodes[i] = graph.Zeros(g, part)
			continue
		}
		flat := flats[slices.IndexFunc(flats, func(flat *graph.Node) bool { return flat.DType() == part.DType })]
		start := offsets[part.DType]
		offsets[part.DType] += part.Size()
		nodes[i] = graph.Reshape(graph.Slice(flat, graph.AxisRange(start, start+part.Size())), part.Dimensions...)
	}
	return nodes
}

// flatShapes returns the shapes that flatten makes of the given ones.
func flatShapes(parts []shapes.Shape) (flats []shapes.Shape) {
	lengths := map[dtypes.DType]int{}
	for _, part := range parts {
		lengths[part.DType] += part.Size()
	}
	for dtype, length := range lengths {
		if length > 0 {
			flats = append(flats, shapes.Make(dtype, length))
		}
	}
	slices.SortFunc(flats, func(a, b shapes.Shape) int { return int(a.DType - b.DType) })
	return flats
}

// withLengths tells a hook where each variable's gradient lies in its flat vector, which [ddp.Average] does not know.
func withLengths(hook ddp.Hook, params []*model.Variable) ddp.Hook {
	if hook == nil {
		return nil
	}
	parts := shapesOf(params)
	flats := flatShapes(parts)
	return func(ctx context.Context, g *c10d.Group, b ddp.Bucket) (int, error) {
		b.Lengths = nil
		for _, part := range parts {
			if part.DType == flats[b.Index].DType {
				b.Lengths = append(b.Lengths, part.Size())
			}
		}
		return hook(ctx, g, b)
	}
}

// shapesOf serves nodes, tensors and variables.
func shapesOf[T interface{ Shape() shapes.Shape }](list []T) []shapes.Shape {
	all := make([]shapes.Shape, len(list))
	for i, x := range list {
		all[i] = x.Shape()
	}
	return all
}
