package rendezvous

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNumberByHost(t *testing.T) {
	a, b := resident{Host: "a"}, resident{Host: "b"}
	for name, c := range map[string]struct {
		residents []resident
		want      []int
	}{
		"in blocks":           {[]resident{a, a, a, b}, []int{0, 1, 2, 0}},
		"in turn":             {[]resident{a, b, a, b}, []int{0, 0, 1, 1}},
		"newcomers fill gaps": {[]resident{a, {"a", new(2)}, {"a", new(0)}, b, a}, []int{1, 2, 0, 0, 3}},
		"hosts are apart":     {[]resident{{"a", new(1)}, {"b", new(1)}}, []int{1, 1}},
		"two keep the same":   {[]resident{{"a", new(0)}, {"a", new(0)}, {"a", new(1)}}, []int{0, 2, 1}},
	} {
		assert.Equal(t, c.want, numberByHost(c.residents), name)
	}
}

func TestBesidePyTorchTheLauncherGivesTheLocalRank(t *testing.T) {
	const address = "MASTER_ADDR=node0 MASTER_PORT=29500 C10D_PYTORCH=2.14 C10D_NO_TOKEN=1 "
	for variables, want := range map[string]int{
		"RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 SLURM_LOCALID=0":                           1,
		"OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=2": 2,
		"PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=1":                                    1,
		"RANK=3 WORLD_SIZE=4 LOCAL_WORLD_SIZE=4":                                     3,
		"RANK=3 WORLD_SIZE=4 SLURM_LOCALID=0":                                        -1,
	} {
		plan, err := Resolve(Request{Getenv: func(name string) string {
			_, rest, _ := strings.Cut(" "+address+variables, " "+name+"=")
			value, _, _ := strings.Cut(rest, " ")
			return value
		}})
		require.NoError(t, err, variables)
		assert.Equal(t, want, plan.PyTorchLocalRank, variables)
	}
}
