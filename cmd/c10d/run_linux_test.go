package main

import (
	"fmt"
	"net"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/testing/proctest"
)

func TestRunSetsTorchrunsVariables(t *testing.T) {
	got := proctest.Run(t, withEnv(command("run --standalone --nproc_per_node=2 --no-python --rdzv_id job7 env"),
		"RANK=9", "GOMAXPROCS=", "OMP_NUM_THREADS=5"))
	require.Zero(t, got.Code, got.Stderr)
	assert.NotContains(t, lines(got.Stdout), "[rank 1] RANK=9")
	for variable := range strings.FieldsSeq(`RANK=1 WORLD_SIZE=2 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2
		GROUP_RANK=0 GROUP_WORLD_SIZE=1 ROLE_NAME=default ROLE_RANK=1 ROLE_WORLD_SIZE=2 MASTER_ADDR=127.0.0.1
		TORCHELASTIC_USE_AGENT_STORE=True TORCHELASTIC_RUN_ID=job7 TORCHELASTIC_RESTART_COUNT=0
		TORCHELASTIC_MAX_RESTARTS=0 OMP_NUM_THREADS=5`) {
		assert.True(t, strings.Contains(got.Stdout, "[rank 1] "+variable+"\n"), variable)
	}
}

func TestRunSharesTheCores(t *testing.T) {
	ranks := min(runtime.NumCPU()+1, 1024)
	got := proctest.Run(t, withEnv(script(fmt.Sprint("--no-label -n ", ranks), `echo $GOMAXPROCS $OMP_NUM_THREADS`),
		"GOMAXPROCS=", "OMP_NUM_THREADS="))
	assert.Equal(t, proctest.Result{Stdout: strings.Repeat("1 1\n", ranks)}, got)
}

func TestRunTakesDefaultsFromKubeflowsVariables(t *testing.T) {
	got := proctest.Run(t, withEnv(script("--rdzv-id flag --no-label", `echo $WORLD_SIZE $TORCHELASTIC_RUN_ID`),
		"PET_NPROC_PER_NODE= 2\r", "PET_NNODES=1:1", "PET_RDZV_ID=variable"))
	assert.Equal(t, proctest.Result{Stdout: "2 flag\n2 flag\n"}, got)
}

func TestStandaloneDropsOnlyTheVariablesAboutNodes(t *testing.T) {
	got := proctest.Run(t, withEnv(script("--standalone --no-label", `echo $WORLD_SIZE $ROLE_NAME $MASTER_ADDR`),
		"PET_NPROC_PER_NODE=2", "PET_ROLE=trainer", "PET_NNODES=4", "PET_NODE_RANK=3", "PET_MASTER_ADDR=127.0.0.2", "PET_RDZV_BACKEND=etcd"))
	assert.Equal(t, proctest.Result{Stdout: strings.Repeat("2 trainer 127.0.0.1\n", 2)}, got)
}

func TestRunPassesArgumentsAsTheyAre(t *testing.T) {
	got := proctest.Run(t, command("run printf %s|", "-n", "a b", "$HOME;", "--help", ""))
	assert.Equal(t, proctest.Result{Stdout: "[rank 0] -n|a b|$HOME;|--help||\n"}, got)
}

func TestRunKeepsLinesWhole(t *testing.T) {
	const count = 2000
	got := proctest.Run(t, script("-n 3", fmt.Sprintf(`for i in $(seq %d); do printf "a$RANK"; printf "b$RANK\n"; done`, count)))
	seen := map[string]int{}
	for _, line := range lines(got.Stdout) {
		seen[line]++
	}
	assert.Equal(t, map[string]int{"[rank 0] a0b0": count, "[rank 1] a1b1": count, "[rank 2] a2b2": count}, seen)
}

func TestRunGivesItsInputToRankZero(t *testing.T) {
	cmd := command("run -n 2 cat")
	cmd.Stdin = strings.NewReader("hello\n")
	assert.Equal(t, proctest.Result{Stdout: "[rank 0] hello\n"}, proctest.Run(t, cmd))
}

func TestRunBindsOnlyTheAddressAskedFor(t *testing.T) {
	port := proctest.FreePort(t)
	p := proctest.Start(t, script("--master-addr 127.0.0.2 --master-port "+port, `echo pid $$; exec sleep 300`))
	p.AwaitPIDs(1)

	conn, err := net.Dial("tcp", "127.0.0.2:"+port)
	require.NoError(t, err)
	require.NoError(t, conn.Close())
	_, err = net.Dial("tcp", "127.0.0.3:"+port)
	assert.Error(t, err)

	second := proctest.Run(t, script("--master-addr 127.0.0.2 --master-port "+port, "true"))
	assert.Equal(t, 1, second.Code)
	assert.Contains(t, second.Stderr, "choose another --master-port")
}

func TestTwoJobsWithNoFlagsStayApart(t *testing.T) {
	// Neither job's ranks go on until both jobs are up.
	const text = `touch "$DIR/$TORCHELASTIC_RUN_ID"; until [ $(ls "$DIR" | wc -l) = 2 ]; do sleep 0.02; done
		exec "$C10D" bench --sizes 8 --json`
	env := []string{"DIR=" + t.TempDir(), "C10D=" + program}
	two := proctest.Start(t, withEnv(script("-n 2", text), env...))
	three := proctest.Start(t, withEnv(script("-n 3", text), env...))
	for want, p := range map[string]*proctest.Process{`"ranks":2`: two, `"ranks":3`: three} {
		got := p.Result()
		assert.Zero(t, got.Code, got.Stderr)
		assert.Contains(t, got.Stdout, want)
	}
}

func TestBadCommandLinesAreExplained(t *testing.T) {
	for args, want := range map[string]struct {
		code int
		text string
	}{
		"run":                                    {1, "name a program"},
		"run no-such-program":                    {127, `cannot run "no-such-program"`},
		"run main.go":                            {127, "write ./main.go"},
		"run ./main.go":                          {126, "permission denied"},
		"run -n 0 true":                          {1, "1 to 1024 ranks, not 0"},
		"run -n 100000 true":                     {1, "1 to 1024 ranks, not 100000"},
		"run -n tpu true":                        {1, "want a whole number, auto, cpu or gpu"},
		"run --nnodes 4:1 true":                  {1, "MIN:MAX with MIN from 1 to MAX"},
		"run -n 2 --min-ranks 3 true":            {1, "--min-ranks must be 1 to 2"},
		"run -n 2 --min-ranks 0 true":            {1, "at least 1 rank"},
		"run -n 257 --min-ranks 2 true":          {1, "an elastic job has at most 256 ranks"},
		"run -n 2 --min-ranks 1 -m train":        {1, "for Python, use torchrun"},
		"run --nnodes 2 true":                    {1, "needs --master-addr"},
		"run --nnodes 2 --standalone true":       {1, "--standalone runs one node"},
		"run --node-rank 1 true":                 {1, "--node-rank must be 0 to 0"},
		"run --master-port 70000 true":           {1, "--master-port must be"},
		"run --master-addr 127.0.0.1:29500 true": {1, "the port goes in --master-port"},
		"run --grace-period soon true":           {1, "such as 90, 90s or 5m"},
		"run --colour true":                      {1, "unknown flag: --colour; see c10d run --help"},
		"bench --op sum":                         {1, "want one of all_reduce, broadcast, reduce"},
		"bench --dtype half":                     {1, "float16"},
		"bench --sizes 8,lots":                   {1, `"lots" is not a size`},
		"bench --backend pigeon":                 {1, "pigeon"},
	} {
		got := proctest.Run(t, command(args))
		assert.Equal(t, want.code, got.Code, args)
		assert.Contains(t, got.Stderr, want.text, args)
	}
}
