package store_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"

	"github.com/goc10d/goc10d/c10d/store"
)

func Example() {
	ctx := context.Background()
	s := store.NewMemory()

	go func() {
		if err := s.Set(ctx, "leader", []byte("node0")); err != nil {
			log.Fatal(err)
		}
	}()
	leader, err := s.Get(ctx, "leader") // waits for the key
	fmt.Println(string(leader), err)
	// Output: node0 <nil>
}

func ExampleServe() {
	ctx := context.Background()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server := store.Serve(listener)
	client, err := store.Dial(ctx, server.Addr().String())
	if err != nil {
		log.Fatal(err)
	}

	epochs, err := store.Prefixed(client, "train").Add(ctx, "epochs", 3)
	fmt.Println(epochs, err)
	text, err := client.Get(ctx, "train/epochs")
	fmt.Println(string(text), err)

	if err := errors.Join(client.Close(), server.Shutdown(ctx)); err != nil {
		log.Fatal(err)
	}
	// Output:
	// 3 <nil>
	// 3 <nil>
}
