package rendezvous

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d/store"
)

// variables parses "A=1;B=2". The last value of a name counts.
func variables(list string) func(string) string {
	values := map[string]string{}
	for entry := range strings.SplitSeq(list, ";") {
		name, value, _ := strings.Cut(entry, "=")
		values[name] = value
	}
	return func(name string) string { return values[name] }
}

const (
	master    = "MASTER_ADDR=head;MASTER_PORT=29500;"
	plain     = master + "RANK=1;WORLD_SIZE=4;"
	mpirun    = "OMPI_COMM_WORLD_RANK=2;OMPI_COMM_WORLD_SIZE=3;"
	batch     = "SLURM_JOB_ID=4100;SLURM_PROCID=0;SLURM_NTASKS=7;SLURM_JOB_NODELIST=n[001,007-015],m;"
	srun      = batch + "SLURM_PROCID=5;SLURM_STEP_ID=0;SLURM_STEP_NODELIST=n[001,007-015],m;SLURM_STEP_TASKS_PER_NODE=2(x3),1;"
	srunStore = "n001:61444"
)

func resolve(t *testing.T, r Request, env string) Plan {
	t.Helper()
	r.Getenv = variables(env)
	p, err := Resolve(r)
	require.NoError(t, err)
	return p
}

type outcome struct {
	rank, size int
	where      string
}

func (p Plan) outcome() outcome {
	if p.address.host == "" {
		return outcome{p.Rank, p.Size, p.path}
	}
	return outcome{p.Rank, p.Size, p.address.String()}
}

func TestResolveRecognisesLaunchers(t *testing.T) {
	for name, c := range map[string]struct {
		env  string
		want outcome
	}{
		"torchrun":            {plain, outcome{1, 4, "head:29500"}},
		"torchrun under srun": {srun + mpirun + plain, outcome{1, 4, "head:29500"}},
		"open mpi":            {mpirun, outcome{2, 3, ""}},
		"open mpi, address":   {mpirun + master, outcome{2, 3, "head:29500"}},
		"open mpi in slurm":   {srun + mpirun, outcome{2, 3, ""}},
		"mpich":               {"PMI_RANK=1;PMI_SIZE=2", outcome{1, 2, ""}},
		"mpich port mode":     {"PMI_ID=1;WORLD_SIZE=2", outcome{1, 2, ""}},
		"mpich in slurm":      {srun + "PMI_RANK=5;PMI_SIZE=7;MPI_LOCALNRANKS=1", outcome{5, 7, ""}},
		"srun":                {srun, outcome{5, 7, srunStore}},
		"srun with pmi":       {srun + "PMI_RANK=5;PMI_SIZE=7", outcome{5, 7, srunStore}},
		"srun, second step":   {srun + "SLURM_STEP_ID=1", outcome{5, 7, "n001:61701"}},
		"srun, smaller step":  {srun + "SLURM_STEP_NUM_TASKS=6", outcome{5, 6, srunStore}},
		"srun, own host":      {srun + "MASTER_ADDR=head;WORLD_SIZE=7", outcome{5, 7, "head:61444"}},
		"srun, own port":      {srun + "MASTER_PORT=1234", outcome{5, 7, "n001:1234"}},
		"srun on one node":    {srun + "SLURM_STEP_TASKS_PER_NODE=7;MASTER_ADDR=localhost", outcome{5, 7, "localhost:61444"}},
		"kubernetes":          {master + "JOB_COMPLETION_INDEX=3;WORLD_SIZE=8", outcome{3, 8, "head:29500"}},
		"two nodes, one host": {plain + "LOCAL_WORLD_SIZE=2;MASTER_ADDR=127.0.0.1", outcome{1, 4, "127.0.0.1:29500"}},
	} {
		t.Run(name, func(t *testing.T) {
			p := resolve(t, Request{}, c.env)
			assert.Equal(t, c.want, p.outcome())
			assert.Equal(t, c.want.where != "", p.HasAddress())
			assert.True(t, Launched(variables(c.env)))
		})
	}
}

func TestSlurmStoreIsOnTheFirstHostOfTheStep(t *testing.T) {
	for list, want := range map[string]string{
		"m": "m", "m,n[1-2]": "m", "n[007-015,020]": "n007", "r[2-3]n[08,10].ib,m": "r2n08.ib",
	} {
		p := resolve(t, Request{}, srun+"SLURM_STEP_TASKS_PER_NODE=1(x2);SLURM_STEP_NODELIST="+list)
		assert.Equal(t, want, p.address.host, list)
	}
}

func TestOnlyAStepOfSlurmIsARank(t *testing.T) {
	for _, env := range []string{"", master, "RANK= ", batch, srun + "SLURM_STEP_ID=4294967290"} {
		assert.False(t, Launched(variables(env)), env)
		_, err := Resolve(Request{Getenv: variables(env)})
		assert.ErrorContains(t, err, "RANK and WORLD_SIZE are not set", env)
	}
}

func TestIncompleteVariablesStillCountAsLaunched(t *testing.T) {
	for env, missing := range map[string]string{
		"RANK=0":                 "WORLD_SIZE",
		"WORLD_SIZE=2":           "RANK",
		"OMPI_COMM_WORLD_RANK=0": "OMPI_COMM_WORLD_SIZE",
		"PMI_ID=0":               "PMI_SIZE",
		"JOB_COMPLETION_INDEX=0": "WORLD_SIZE",
		srun + "SLURM_PROCID=":   "SLURM_PROCID",
	} {
		assert.True(t, Launched(variables(env)), env)
		_, err := Resolve(Request{Getenv: variables(env)})
		assert.ErrorContains(t, err, missing+" is not set", env)
	}
}

func TestResolveTakesValuesAsPeopleTypeThem(t *testing.T) {
	p := resolve(t, Request{}, "RANK= 1 ;WORLD_SIZE=4\r;MASTER_ADDR=\"Head\"\r;MASTER_PORT='29500';C10D_BACKEND= GLOO\r")
	assert.Equal(t, outcome{1, 4, "head:29500"}, p.outcome())
	assert.Equal(t, "gloo", p.Backend)

	for _, host := range []string{"::1", "[::1]", " [0:0::1] "} {
		assert.Equal(t, "[::1]:29500", resolve(t, Request{}, plain+"MASTER_ADDR="+host).address.String())
	}
	for _, timeout := range []string{"90", "90s", "90.0", "1m30s", "1.5M", " 90 s\r"} {
		assert.Equal(t, 90*time.Second, resolve(t, Request{}, plain+"C10D_TIMEOUT="+timeout).Timeout, timeout)
	}
}

func TestRequestBeatsTheEnvironmentWhichBeatsTheDefaults(t *testing.T) {
	p := resolve(t, Request{Rank: 3}, plain)
	assert.Equal(t, []any{"auto", 30 * time.Minute, 1}, []any{p.Backend, p.Timeout, p.Rank})

	p = resolve(t, Request{Backend: " SHM", Timeout: time.Second, Size: 2, InitMethod: "tcp://other:1"},
		"RANK=x;MASTER_PORT=x;C10D_BACKEND=gloo;C10D_TIMEOUT=x")
	assert.Equal(t, []any{"shm", time.Second}, []any{p.Backend, p.Timeout})
	assert.Equal(t, outcome{0, 2, "other:1"}, p.outcome())
}

func TestResolveReadsInitMethods(t *testing.T) {
	for method, want := range map[string]outcome{
		"env://":                          {1, 4, "head:29500"},
		"env://?rank=3":                   {3, 4, "head:29500"},
		" TCP://a:1/\r":                   {1, 4, "a:1"},
		"tcp://[::1]:2":                   {1, 4, "[::1]:2"},
		"tcp://[fe80::1%25Eth0]:2":        {1, 4, "[fe80::1%Eth0]:2"},
		"tcp://[fe80::1%25]:2":            {1, 4, "[fe80::1%25]:2"},
		"tcp://::1:2":                     {1, 4, "[::1]:2"},
		"tcp://a:1?rank=0&world_size=2":   {0, 2, "a:1"},
		"file:///a%20b/job?world_size=20": {1, 20, "/a b/job"},
		"file:///100%/a b#c":              {1, 4, "/100%/a b#c"},
	} {
		assert.Equal(t, want, resolve(t, Request{InitMethod: method}, plain).outcome(), method)
	}
}

func TestErrorsNameTheVariable(t *testing.T) {
	for env, want := range map[string]string{
		plain + "RANK=4":                           `RANK="4": want a whole number from 0 to 3, since WORLD_SIZE="4"`,
		plain + "RANK=-1":                          `RANK="-1"`,
		plain + "WORLD_SIZE=0":                     `WORLD_SIZE="0"`,
		plain + "WORLD_SIZE=four":                  `WORLD_SIZE="four"`,
		plain + "WORLD_SIZE=1000000":               `WORLD_SIZE="1000000"`,
		plain + "LOCAL_WORLD_SIZE=x":               `LOCAL_WORLD_SIZE="x"`,
		plain + "MASTER_ADDR=":                     "MASTER_ADDR is not set",
		plain + "MASTER_PORT=":                     "MASTER_PORT is not set",
		plain + "MASTER_PORT=0":                    `MASTER_PORT="0"`,
		plain + "MASTER_PORT=65536":                `MASTER_PORT="65536"`,
		plain + "MASTER_ADDR=head:29500":           `MASTER_ADDR="head:29500"`,
		plain + "MASTER_ADDR=tcp://head":           `MASTER_ADDR="tcp://head"`,
		plain + "MASTER_ADDR=10.0.0.256":           `MASTER_ADDR="10.0.0.256"`,
		plain + "C10D_TIMEOUT=soon":                `C10D_TIMEOUT="soon"`,
		plain + "C10D_TIMEOUT=0":                   `C10D_TIMEOUT="0"`,
		plain + "C10D_TIMEOUT=99999999999999":      `C10D_TIMEOUT="99999999999999"`,
		plain + "TORCHELASTIC_RESTART_COUNT=x":     `TORCHELASTIC_RESTART_COUNT="x"`,
		plain + "TORCHELASTIC_USE_AGENT_STORE=yes": `TORCHELASTIC_USE_AGENT_STORE="yes"`,
		mpirun + "WORLD_SIZE=4":                    `WORLD_SIZE="4" contradicts OMPI_COMM_WORLD_SIZE="3"`,
		srun + "SLURM_STEP_NODELIST=n[1-":          `SLURM_STEP_NODELIST="n[1-"`,
		srun + "SLURM_STEP_TASKS_PER_NODE=2(x":     `SLURM_STEP_TASKS_PER_NODE="2(x"`,
		srun + "SLURM_JOB_ID=":                     "SLURM_JOB_ID is not set",
	} {
		_, err := Resolve(Request{Getenv: variables(env)})
		assert.ErrorContains(t, err, want)
	}
}

func TestWhatIsPlainlyNoHostIsRefused(t *testing.T) {
	for _, host := range []string{
		"head:1", "[::1]:1", "1.2.3.4:1", "http://head", "10.0.0.0/8", "a b", "a\nb", "a,b", "n[1-4]", "user@head",
		"$HEAD", "{{head}}", "[]", ".", "a..b", ".svc", "fe80::1%a b", strings.Repeat("a", 255),
	} {
		_, err := Resolve(Request{Getenv: variables(plain + "MASTER_ADDR=" + host)})
		assert.ErrorContains(t, err, "want a host name or an IP address", host)
	}
}

func TestErrorsNameTheSetting(t *testing.T) {
	for want, r := range map[string]Request{
		`Config.Rank="2"`:           {Rank: 2, Size: 2},
		`Config.Size="-1"`:          {Size: -1},
		"Config.Timeout":            {Timeout: -1},
		"both Config.Store and":     {Store: store.NewMemory(), InitMethod: "env://"},
		"want env://":               {InitMethod: "head:29500"},
		"the port is missing":       {InitMethod: "tcp://[::1]"},
		`port="http"`:               {InitMethod: "tcp://head:http"},
		"absolute path":             {InitMethod: "file://job"},
		`unexpected "size"`:         {InitMethod: "env://?size=2"},
		`rank="1" contradicts Conf`: {InitMethod: "env://?rank=1", Size: 2},
	} {
		r.Getenv = variables(plain)
		_, err := Resolve(r)
		assert.ErrorContains(t, err, want)
	}
}

func TestLoopbackIsRefusedAcrossHosts(t *testing.T) {
	for _, launched := range []string{srun, srun + "SLURM_STEP_TASKS_PER_NODE=;", mpirun + "OMPI_COMM_WORLD_LOCAL_SIZE=1;"} {
		for _, host := range []string{"localhost", "127.0.1.1", "[::1]"} {
			_, err := Resolve(Request{Getenv: variables(launched + master + "MASTER_ADDR=" + host)})
			assert.ErrorContains(t, err, "MASTER_ADDR gives the loopback address")
		}
	}
}

func TestAgentServesOnlyItsOwnAddress(t *testing.T) {
	const agent = plain + "TORCHELASTIC_USE_AGENT_STORE=True"
	assert.True(t, resolve(t, Request{}, agent).agentServes)
	assert.True(t, resolve(t, Request{InitMethod: "tcp://head:29500"}, agent).agentServes)
	assert.False(t, resolve(t, Request{InitMethod: "tcp://head:29501"}, agent).agentServes)
	assert.False(t, resolve(t, Request{}, plain+"TORCHELASTIC_USE_AGENT_STORE=False").agentServes)
}

func TestResolveTellsWhetherARestartFollowsAFailure(t *testing.T) {
	const first = "TORCHELASTIC_RESTART_COUNT=1;"
	for env, want := range map[string]Restarts{
		"": NeverRestarted, first: RestartsLeft,
		first + "TORCHELASTIC_MAX_RESTARTS=2": RestartsLeft, first + "TORCHELASTIC_MAX_RESTARTS=1": NoRestartsLeft,
		first + "TORCHELASTIC_USE_AGENT_STORE=True;MASTER_PORT=7;C10D_LAUNCHER_PORT=7": NeverRestarted,
		first + "TORCHELASTIC_USE_AGENT_STORE=True;MASTER_PORT=8;C10D_LAUNCHER_PORT=7": RestartsLeft,
	} {
		assert.Equal(t, want, resolve(t, Request{}, plain+env).Restarts, env)
	}
	_, err := Resolve(Request{Getenv: variables(plain + first + "TORCHELASTIC_MAX_RESTARTS=x")})
	assert.ErrorContains(t, err, `TORCHELASTIC_MAX_RESTARTS="x"`)
}

func TestATokenThatNobodyWouldCheckIsRefused(t *testing.T) {
	newHome(t)
	const ranked = "RANK=0;WORLD_SIZE=1;C10D_TOKEN="
	_, err := Resolve(Request{InitMethod: "file:///store", Getenv: variables(ranked + "secret")})
	assert.ErrorContains(t, err, "a file store cannot check it")
	_, err = Resolve(Request{Getenv: variables("OMPI_COMM_WORLD_RANK=0;OMPI_COMM_WORLD_SIZE=1;C10D_TOKEN=secret")})
	assert.ErrorContains(t, err, "MPI cannot check it")

	resolve(t, Request{InitMethod: "file:///store"}, ranked+NewToken().secret)
	assert.NotContains(t, resolve(t, Request{InitMethod: "tcp://127.0.0.1:1"}, ranked+"secret").String(), "secret")
}

func FuzzResolve(f *testing.F) {
	f.Add(plain+"C10D_TIMEOUT=90;MASTER_ADDR=[fe80::1%eth0]", "")
	f.Add(srun, "env://?rank=1")
	f.Add(mpirun, "tcp://[::1]:1?world_size=5")
	f.Add("PMI_ID=0;WORLD_SIZE=1", "file:///a%20b")
	f.Fuzz(func(t *testing.T, env, method string) {
		p, err := Resolve(Request{InitMethod: method, Getenv: variables(env)})
		if err != nil {
			return
		}
		require.True(t, 0 <= p.Rank && p.Rank < p.Size && p.Size <= maxSize)
		require.Positive(t, p.Timeout)
		require.True(t, method != "" || Launched(variables(env)))
		if p.address.host != "" {
			again, err := parseAddress(setting{value: p.address.host}, setting{value: "1"})
			require.NoError(t, err)
			require.Equal(t, p.address.host, again.host)
		}
	})
}
