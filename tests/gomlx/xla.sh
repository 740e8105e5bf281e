#!/usr/bin/env bash
# Usage: scripts/xla-shim.sh tests/gomlx/xla.sh [FLAG OF GO TEST]...
# Runs the tests of the GoMLX adapter on XLA.
set -euo pipefail
cd "$(dirname "$0")"

go_test() { go test -count=1 -timeout 10m -tags xla "$@"; }

# The first two choose their backends. The others are long, and ask nothing more of XLA than the rest.
readonly skipped='Guide|Concurrent|TestElasticJobSurvivesAKill/the_rest_go_on$|TestElasticJobSurvivesAKill/.*job_of_one'
GOMLX_BACKEND=xla:cuda go_test . ./traffic -skip "$skipped" "$@"
# On a laptop the buffers are shared with Go.
GOMLX_BACKEND=xla:cpu GPU_DOUBLES_DEVICES=0 go_test . -run 'TwoProcesses|BatchNorm|EachSave|Eval|ShardedClips' "$@"
go_test ./transformer -run Match/bfloat16 "$@" -backends nccl
go -C ../../examples/gomlx test -count=1 -timeout 10m -tags xla -run XLA
