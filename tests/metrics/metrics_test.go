// Package metrics_test tests the module c10d/metrics, which builds only from another module.
package metrics_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/metrics"
	"github.com/goc10d/goc10d/tensor"
)

func register(t testing.TB, groups ...*c10d.Group) *prometheus.Registry {
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(metrics.NewCollector(groups...)))
	return registry
}

func scrape(t require.TestingT, registry *prometheus.Registry) string {
	page := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	require.Equal(t, http.StatusOK, page.Code, page.Body.String())
	return page.Body.String()
}

func awaitLine(t testing.TB, registry *prometheus.Registry, pattern string) {
	line := regexp.MustCompile("(?m)^" + pattern + "$")
	require.EventuallyWithT(t, func(t *assert.CollectT) { assert.Regexp(t, line, scrape(t, registry)) }, time.Minute, 5*time.Millisecond)
}

func promtool(t testing.TB, page string) (string, error) {
	cmd := exec.CommandContext(t.Context(), "promtool", "check", "metrics")
	cmd.Stdin = strings.NewReader(page)
	output, err := cmd.CombinedOutput()
	require.NotErrorIs(t, err, exec.ErrNotFound, "run this through make test-metrics")
	return string(output), err
}

func TestPromtoolAcceptsTheFiguresOfSeveralGroups(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx, data := t.Context(), tensor.Of(make([]float32, 3))
		require.NoError(t, g.AllReduce(ctx, data, c10d.Sum))
		require.NoError(t, g.AllReduce(ctx, data, c10d.Sum))
		require.NoError(t, g.SendRecv(ctx, tensor.Of([]int64{0}), 1-g.Rank(), tensor.Of([]int64{0}), 1-g.Rank(), 0))
		if g.Rank() == 0 {
			return
		}
		registry := register(t, g, g)
		for _, name := range []string{"a\"b\\\n", "\xff"} {
			alone, err := g.Subgroup(ctx, name, []int{1})
			require.NoError(t, err)
			require.NoError(t, registry.Register(metrics.NewCollector(alone)))
			require.NoError(t, alone.Barrier(ctx))
			require.NoError(t, alone.Close())
		}

		page := scrape(t, registry)
		assert.Subset(t, strings.Split(page, "\n"), []string{
			`c10d_calls_total{group="world",kind="AllReduce",rank="1"} 2`,
			`c10d_call_bytes_total{group="world",kind="AllReduce",rank="1"} 24`,
			`c10d_call_bytes_total{group="world",kind="Recv",rank="1"} 8`,
			`c10d_group_size{group="world",rank="1"} 2`,
			`c10d_calls_total{group="world/a\"b\\\n",kind="Barrier",rank="1"} 1`,
			`c10d_group_up{group="world/a\"b\\\n",rank="1"} 0`,
			`c10d_group_size{group="\"world/\\xff\"",rank="1"} 1`,
		})
		output, err := promtool(t, page)
		require.NoError(t, err, output)
		assert.Empty(t, output)

		output, err = promtool(t, strings.ReplaceAll(page, "c10d_calls_total", "c10d_calls"))
		require.Error(t, err, "promtool would accept anything")
		assert.Contains(t, output, "_total")
	})
}

func TestAScrapeShowsAHungCall(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx, signal := t.Context(), tensor.Of([]int{0})
		if g.Rank() == 1 {
			_, err := g.Recv(ctx, signal, 0, 0)
			require.NoError(t, errors.Join(err, g.Barrier(ctx)))
			return
		}
		registry, result := register(t, g), make(chan error, 1)
		go func() { result <- g.Barrier(ctx) }()
		awaitLine(t, registry, `c10d_wait_seconds_total{group="world",kind="Barrier",rank="0"} \d+\.0?[1-9]\d*`)
		awaitLine(t, registry, `c10d_call_seconds_total{group="world",kind="Barrier",rank="0"} \d+\.0?[1-9]\d*`)
		awaitLine(t, registry, `c10d_calls_total{group="world",kind="Barrier",rank="0"} 0`)
		require.NoError(t, errors.Join(g.Send(ctx, signal, 1, 0), <-result))
		awaitLine(t, registry, `c10d_calls_total{group="world",kind="Barrier",rank="0"} 1`)
	})
}

func TestAGroupIsDownOnceAPeerHasFailed(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, world *c10d.Group) {
		g, err := world.Subgroup(t.Context(), "idle", []int{0, 1})
		require.NoError(t, err)
		registry := register(t, g)
		awaitLine(t, registry, `c10d_group_up{.*} 1`)
		require.NoError(t, world.Barrier(t.Context()))
		if g.Rank() == 1 {
			g.Abort(errors.New("the disk is full"))
		}
		awaitLine(t, registry, `c10d_group_up{.*} 0`)
	})
}

func TestRegisterRefusesGroupsThatItCannotTellApart(t *testing.T) {
	c10dtest.Run(t, 1, func(t testing.TB, world *c10d.Group) {
		first, err := world.Subgroup(t.Context(), "again", []int{0})
		require.NoError(t, err)
		require.NoError(t, first.Close())
		second, err := world.Subgroup(t.Context(), "again", []int{0})
		require.NoError(t, err)

		registry := register(t, first)
		require.ErrorContains(t, registry.Register(metrics.NewCollector(world, nil)), "group 1 is nil")
		require.ErrorContains(t, registry.Register(metrics.NewCollector(first, second)), `groups 0 and 1 both have the name "world/again"`)
		require.ErrorAs(t, registry.Register(metrics.NewCollector(second)), new(prometheus.AlreadyRegisteredError))
		require.True(t, registry.Unregister(metrics.NewCollector(first)))
		require.NoError(t, registry.Register(metrics.NewCollector(second)))
		awaitLine(t, registry, `c10d_group_up{group="world/again",rank="0"} 1`)
	})
}
