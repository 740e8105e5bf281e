package gomlxddp

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gomlx/compute"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

// NewBackend takes the place of [compute.New], and gives each rank of a host a GPU of its own. It involves no other rank.
//
// It opens the backend that GOMLX_BACKEND or [compute.DefaultConfig] names, which the program must import.
// By default that is XLA, with its CUDA plug-in if this process sees a GPU. If it sees none, and the
// default cannot be opened, GoMLX's Go backend serves.
//
// On XLA's CUDA plug-in the backend has one device. The ranks of a host take the GPUs in turn, by
// [c10d.Group.LocalRank], so they share them only if they outnumber them. The GPUs are those of the option
// visible_devices, or else all that CUDA_VISIBLE_DEVICES leaves to this process. Other backends are opened as they are named.
//
// A process of an elastic job calls it in its first generation, and keeps the backend.
func NewBackend(g *c10d.Group) (compute.Backend, error) {
	if g == nil {
		return nil, invalid("NewBackend needs a group, and got nil")
	}
	named := strings.Trim(os.Getenv(compute.ConfigEnvVar), " \t\r\n\"'")
	config := cmp.Or(named, compute.DefaultConfig)
	if name, _, _ := strings.Cut(config, ":"); named == "" && !slices.Contains(compute.List(), name) {
		return openBackend("") // the first that the program imports
	}
	config, onGPU, err := withOwnGPU(config, g.LocalRank())
	if err != nil {
		return nil, err
	}
	backend, err := openBackend(config)
	if err != nil && named == "" && config == "xla" && slices.Contains(compute.List(), "go") {
		return openBackend("go")
	}
	if err != nil && named == "" && onGPU {
		err = fmt.Errorf("%w; to train without this host's GPUs, set %s=go", err, compute.ConfigEnvVar)
	}
	return backend, err
}

func openBackend(config string) (backend compute.Backend, err error) {
	if err := catch(func() error { backend, err = compute.NewWithConfig(config); return err }); err != nil {
		return nil, fmt.Errorf("gomlxddp: opening the backend %q: %w", config, err)
	}
	return backend, nil
}

// withOwnGPU narrows a configuration of XLA's CUDA plug-in to one GPU, and returns any other as it is.
// XLA and package tensor both number the GPUs as this process's driver does.
func withOwnGPU(config string, localRank int) (_ string, onGPU bool, _ error) {
	const visibleOption = "visible_devices="
	name, rest, _ := strings.Cut(config, ":")
	options := strings.Split(rest, ",")
	plugin := strings.ToLower(options[0])
	isCUDA := strings.Contains(plugin, "cuda") || strings.Contains(plugin, "nvidia") // as go-xla tells
	if !slices.Contains([]string{"xla", "stablehlo", "shlo", "hlo"}, name) || plugin != "" && !isCUDA {
		return config, false, nil
	}
	gpus, err := tensor.Devices("cuda")
	switch {
	case !isCUDA && errors.Is(err, c10d.ErrUnavailable):
		return config, false, nil
	case err != nil:
		return "", false, fmt.Errorf("gomlxddp: finding a GPU for the backend %q: %w", config, err)
	case localRank < 0:
		return "", false, invalid("no GPU can be chosen for a rank whose local rank is unknown: set LOCAL_RANK")
	}
	own := strconv.Itoa(localRank % len(gpus))
	if i := slices.IndexFunc(options, func(o string) bool { return strings.HasPrefix(o, visibleOption) }); i > 0 {
		listed := strings.FieldsFunc(options[i][len(visibleOption):], func(r rune) bool { return strings.ContainsRune(";: ", r) })
		if len(listed) == 0 || slices.ContainsFunc(listed, func(gpu string) bool {
			n, err := strconv.Atoi(gpu)
			return err != nil || n < 0 || n >= len(gpus)
		}) {
			return "", false, invalid("%s in %q must list GPUs from 0 to %d, with semicolons between them", options[i], config, len(gpus)-1)
		}
		own, options = listed[localRank%len(listed)], slices.Delete(options, i, i+1)
	}
	// Without a name, XLA would train on the CPU in silence where the CUDA plug-in is missing.
	options[0] = cmp.Or(options[0], "cuda")
	return name + ":" + strings.Join(append(options, visibleOption+own), ","), true, nil
}

// checkOwnGPU refuses a backend on which the ranks of a host would all train on the first GPU, as a GoMLX trainer does.
func checkOwnGPU(g *c10d.Group, backend compute.Backend) error {
	if xla, ok := backend.(interface{ IsCUDA() bool }); ok && xla.IsCUDA() && backend.NumDevices() > 1 && g.LocalRank() > 0 {
		return invalid("this is local rank %d, and like local rank 0 it would train on the first of its backend's %d GPUs: "+
			"open the backend with gomlxddp.NewBackend, or name one GPU in its option visible_devices", g.LocalRank(), backend.NumDevices())
	}
	return nil
}
