// Sleeper says who it is and stays.
package main

import (
	"fmt"
	"os"
	"time"
)

func main() {
	fmt.Println("pid", os.Getpid())
	time.Sleep(5 * time.Minute)
}
