package main

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"
)

// This file is a transformer on plain slices, and knows nothing of ranks.

type matrix = blas32.General

func zeros(rows, cols int) matrix { return wrap(make([]float32, rows*cols), cols) }

func wrap(data []float32, cols int) matrix {
	return matrix{Rows: len(data) / cols, Cols: cols, Stride: cols, Data: data}
}

func row(m matrix, i int) []float32 { return m.Data[i*m.Stride:][:m.Cols] }

func block(m matrix, top, left, rows, cols int) matrix {
	return matrix{Rows: rows, Cols: cols, Stride: m.Stride, Data: m.Data[top*m.Stride+left:]}
}

func add(dst, src []float32) {
	for i, x := range src {
		dst[i] += x
	}
}

const n, t = blas.NoTrans, blas.Trans

// linear returns x·wᵀ.
func linear(x, w matrix) matrix {
	y := zeros(x.Rows, w.Rows)
	blas32.Gemm(n, t, 1, x, w, 0, y)
	return y
}

// linearBack adds to dw, and returns the gradient of x.
func linearBack(x, w, dw, dy matrix) matrix {
	blas32.Gemm(t, n, 1, dy, x, 1, dw)
	dx := zeros(x.Rows, x.Cols)
	blas32.Gemm(n, n, 1, dy, w, 0, dx)
	return dx
}

// normalize gives each row a root mean square of 1, and returns the way back too.
func normalize(x matrix) (y matrix, back func(dy matrix) matrix) {
	y, scales := zeros(x.Rows, x.Cols), make([]float32, x.Rows)
	for i := range x.Rows {
		scales[i] = 1 / float32(math.Sqrt(float64(dot(row(x, i), row(x, i)))/float64(x.Cols)+1e-5))
		for j, v := range row(x, i) {
			row(y, i)[j] = v * scales[i]
		}
	}
	return y, func(dy matrix) matrix {
		for i := range x.Rows {
			along := dot(row(dy, i), row(y, i)) / float32(x.Cols)
			for j, d := range row(dy, i) {
				row(dy, i)[j] = (d - row(y, i)[j]*along) * scales[i]
			}
		}
		return dy
	}
}

func dot(a, b []float32) float32 {
	return blas32.Dot(blas32.Vector{N: len(a), Inc: 1, Data: a}, blas32.Vector{N: len(b), Inc: 1, Data: b})
}

func softmax(x []float32) {
	top, sum := slices.Max(x), float32(0)
	for i := range x {
		x[i] = float32(math.Exp(float64(x[i] - top)))
		sum += x[i]
	}
	for i := range x {
		x[i] /= sum
	}
}

// A microbatch is sequences of one length, end to end, with the token that follows each position.
type microbatch struct {
	tokens, targets []int
	length          int
}

// A layer takes its weights anew for the way back, since they may be lent only for one pass.
type (
	layer    func(w []matrix, b microbatch, x matrix) (y matrix, back backward)
	backward func(w, dw []matrix, dy matrix) (dx matrix)
)

// embed has a row of weights for each token, and one for each position.
func embed(w []matrix, b microbatch, _ matrix) (matrix, backward) {
	y := zeros(len(b.tokens), w[0].Cols)
	for i, token := range b.tokens {
		add(row(y, i), row(w[0], token))
		add(row(y, i), row(w[1], i%b.length))
	}
	return y, func(_, dw []matrix, dy matrix) matrix {
		for i, token := range b.tokens {
			add(row(dw[0], token), row(dy, i))
			add(row(dw[1], i%b.length), row(dy, i))
		}
		return matrix{}
	}
}

// residual makes x + f(normalize(x)·w₀ᵀ)·w₁ᵀ, which is the form of both halves of a block. With a part of
// the weights it makes one term of that sum, and then only one of the parts may have the skip connection, x.
func residual(f func(h matrix, length int) (matrix, func(matrix) matrix), skip bool) layer {
	return func(w []matrix, b microbatch, x matrix) (matrix, backward) {
		normal, normalBack := normalize(x)
		hidden, hiddenBack := f(linear(normal, w[0]), b.length)
		y := linear(hidden, w[1])
		if skip {
			add(y.Data, x.Data)
		}
		return y, func(w, dw []matrix, dy matrix) matrix {
			dx := normalBack(linearBack(normal, w[0], dw[0], hiddenBack(linearBack(hidden, w[1], dw[1], dy))))
			if skip {
				add(dx.Data, dy.Data)
			}
			return dx
		}
	}
}

func relu(h matrix, _ int) (matrix, func(matrix) matrix) {
	for i, x := range h.Data {
		h.Data[i] = max(x, 0)
	}
	return h, func(dy matrix) matrix {
		for i, x := range h.Data {
			if x == 0 {
				dy.Data[i] = 0
			}
		}
		return dy
	}
}

const headWidth = 16

// attend is causal attention. Each row of qkv holds a position's query, key and value for one head, then
// for the next, so that equal parts of a row are whole heads.
func attend(qkv matrix, length int) (matrix, func(matrix) matrix) {
	width, scale := qkv.Cols/3, float32(1/math.Sqrt(headWidth))
	perSequence := width / headWidth
	heads := qkv.Rows / length * perSequence
	part := func(m matrix, head, which int) matrix {
		return block(m, head/perSequence*length, head%perSequence*m.Cols/perSequence+which*headWidth, length, headWidth)
	}
	y, weights := zeros(qkv.Rows, width), make([]matrix, heads)
	for h := range heads {
		weights[h] = zeros(length, length)
		blas32.Gemm(n, t, scale, part(qkv, h, 0), part(qkv, h, 1), 0, weights[h])
		for i := range length {
			softmax(row(weights[h], i)[:i+1])
			clear(row(weights[h], i)[i+1:])
		}
		blas32.Gemm(n, n, 1, weights[h], part(qkv, h, 2), 0, part(y, h, 0))
	}
	return y, func(dy matrix) matrix {
		dqkv, scores := zeros(qkv.Rows, qkv.Cols), zeros(length, length)
		for h, p := range weights {
			blas32.Gemm(t, n, 1, p, part(dy, h, 0), 0, part(dqkv, h, 2))
			blas32.Gemm(n, t, 1, part(dy, h, 0), part(qkv, h, 2), 0, scores)
			for i := range length {
				mean := dot(row(scores, i), row(p, i))
				for j, weight := range row(p, i) {
					row(scores, i)[j] = weight * (row(scores, i)[j] - mean)
				}
			}
			blas32.Gemm(n, n, scale, scores, part(qkv, h, 1), 0, part(dqkv, h, 0))
			blas32.Gemm(t, n, scale, scores, part(qkv, h, 0), 0, part(dqkv, h, 1))
		}
		return dqkv
	}
}

// predict returns the probability of each next token. Its way back takes the gradient of their logits.
func predict(w []matrix, _ microbatch, x matrix) (matrix, backward) {
	normal, normalBack := normalize(x)
	y := linear(normal, w[0])
	for i := range y.Rows {
		softmax(row(y, i))
	}
	return y, func(w, dw []matrix, dy matrix) matrix { return normalBack(linearBack(normal, w[0], dw[0], dy)) }
}

// crossEntropy returns the mean loss times share, and turns the probabilities into that number's gradient.
func crossEntropy(probabilities matrix, targets []int, share float32) (loss float64) {
	share /= float32(len(targets))
	for i, target := range targets {
		loss -= float64(share) * math.Log(float64(row(probabilities, i)[target]))
		row(probabilities, i)[target]--
	}
	for i := range probabilities.Data {
		probabilities.Data[i] *= share
	}
	return loss
}
