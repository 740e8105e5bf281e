package tensor_test

import (
	"fmt"
	"log"

	"github.com/goc10d/goc10d/tensor"
)

// A column of a matrix is a view, which a collective or Copy takes like any other tensor.
func Example() {
	elements := []float32{
		1, 2, 3,
		4, 5, 6,
	}
	matrix, err := tensor.Of(elements).Reshape(2, 3)
	if err != nil {
		log.Fatal(err)
	}
	column, err := matrix.Narrow(1, 2, 1)
	if err != nil {
		log.Fatal(err)
	}
	if err := tensor.Copy(column, tensor.Of([]float32{30, 60})); err != nil {
		log.Fatal(err)
	}
	fmt.Println(column)
	fmt.Println(elements)
	// Output:
	// float32[2 1] on cpu
	// [1 2 30 4 5 60]
}

func ExampleNew() {
	onDevice, err := tensor.New(tensor.Virtual(0), tensor.Int32, 3)
	if err != nil {
		log.Fatal(err)
	}
	onHost := []int32{1, 2, 3}
	fmt.Println(tensor.Copy(tensor.Of(onHost), onDevice), onHost)

	fmt.Println(onDevice.Free())
	fmt.Println(tensor.Copy(tensor.Of(onHost), onDevice))
	// Output:
	// <nil> [0 0 0]
	// <nil>
	// tensor: the tensor was freed
}
