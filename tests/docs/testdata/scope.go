// Package scope is the surroundings of each fragment of Go in the docs: the packages that it may
// name, used here or not, and the variables that it may take for granted.
package scope

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"log/slog"
	"maps"
	"net"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/ddp/gorgoniaddp"
	"github.com/goc10d/goc10d/c10d/elastic"
	"github.com/goc10d/goc10d/c10d/elastic/elastictest"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/c10d/localsgd"
	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/c10d/pipeline"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/tensor"
	"github.com/goc10d/goc10d/tensor/dense"
)

var (
	ctx       context.Context
	g         *c10d.Group
	d         *ddp.DDP
	module    ddp.Module
	model     *fsdp.Model
	optimizer *optim.Optimizer
	solver    *gorgoniaddp.Solver
	graph     *gorgonia.ExprGraph
	params    gorgonia.Nodes
	listener  net.Listener
	pointer   unsafe.Pointer
	stream    uintptr
	path      string
	data      []byte
	shape     []int
	state     map[string]tensor.Tensor
	layers    []interface{ backward() }

	values, in, out, weights, grads, embedding, mean, momentum []float32
	n, steps, epoch, next, previous, tag                       int
	replicaParams, replicaBuffers                              [][]tensor.Tensor

	launchBackward func(stream uintptr)
	serve          func(request []float32) error
	requests       chan []float32
)
