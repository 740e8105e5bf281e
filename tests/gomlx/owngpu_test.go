//go:build xla

package gomlx

import (
	"testing"

	"github.com/gomlx/compute"
	"github.com/gomlx/go-xla/compute/xla"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/loss"
	"github.com/stretchr/testify/assert"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp/gomlxddp"
	"github.com/goc10d/goc10d/tests/gomlx/fixture"
)

// The doubles have 8 GPUs, which 10 ranks outnumber.
func TestXLARanksTakeTheGPUsInTurn(t *testing.T) {
	const ranks = 10
	for named, want := range map[string]struct{ config, gpus string }{
		"":                                      {"cuda,visible_devices=", "0123456701"},
		"xla":                                   {"cuda,visible_devices=", "0123456701"},
		"\"xla:cuda,tf32=false\"\r\n":           {"cuda,tf32=false,visible_devices=", "0123456701"},
		"xla:cuda,visible_devices=6;2;4,notf32": {"cuda,notf32,visible_devices=", "6246246246"},
	} {
		t.Setenv(compute.ConfigEnvVar, named)
		onRanks(t, ranks, func(r *rank) {
			backend, err := gomlxddp.NewBackend(r.Group)
			if assert.NoError(t, err, named) {
				defer backend.Finalize()
				assert.Equal(t, want.config+want.gpus[r.Rank():][:1], backend.(*xla.Backend).Config(), named)
				assert.Equal(t, 1, backend.NumDevices())
			}
		})
	}
}

func TestXLANewBackendOpensOthersAsTheyAreNamed(t *testing.T) {
	onRanks(t, 1, func(r *rank) {
		for named, want := range map[string]string{"go": "Go Portable", "xla:cpu": "xla:cpu "} {
			t.Setenv(compute.ConfigEnvVar, named)
			if backend, err := gomlxddp.NewBackend(r.Group); assert.NoError(t, err) {
				assert.Contains(t, backend.Description(), want)
				backend.Finalize()
			}
		}
		for named, want := range map[string]string{
			"xal":                        `can't find backend "xal"`,
			"xla:tpu":                    `opening the backend "xla:tpu"`,
			"xla:cuda,visible_devices=8": "must list GPUs from 0 to 7",
			"xla:cuda,visible_devices=":  "must list GPUs from 0 to 7",
		} {
			t.Setenv(compute.ConfigEnvVar, named)
			_, err := gomlxddp.NewBackend(r.Group)
			assert.ErrorContains(t, err, want)
		}
	})
}

func TestXLARanksThatWouldAllTakeTheFirstGPUAreTold(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		backend, err := compute.NewWithConfig("xla:cuda")
		if !assert.NoError(t, err) {
			return
		}
		defer backend.Finalize()
		d := gomlxddp.Wrap(fixture.Adam(), gomlxddp.Config{})
		_, err = d.NewLoop(r.ctx, r.Group, train.NewTrainer(backend, r.store, fixture.Model, loss.MeanSquaredError, d, nil, nil))
		if r.Rank() == 1 {
			assertFails(t, err, c10d.ErrInvalid, "gomlxddp.NewBackend")
			r.Abort(err) // as the launcher does
		} else {
			assert.ErrorContains(t, err, "gomlxddp.NewBackend")
		}
	})
}
