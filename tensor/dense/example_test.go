package dense_test

import (
	"fmt"
	"log"

	gt "gorgonia.org/tensor"

	"github.com/goc10d/goc10d/tensor"
	"github.com/goc10d/goc10d/tensor/dense"
)

func ExampleOf() {
	d := gt.New(gt.WithShape(2, 3), gt.WithBacking([]float32{1, 2, 3, 4, 5, 6}))
	if err := d.T(); err != nil {
		log.Fatal(err)
	}
	t, err := dense.Of(d)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(t.DType(), t.Shape(), t.Strides())
	// Output: float32 [3 2] [1 3]
}

func ExampleFrom() {
	data := []float32{1, 2, 3}
	d, err := dense.From(tensor.Of(data))
	if err != nil {
		log.Fatal(err)
	}
	if _, err := gt.Square(d, gt.UseUnsafe()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(data)
	// Output: [1 4 9]
}
