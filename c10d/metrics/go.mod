// This file does not require github.com/goc10d/goc10d, which has no release to name: go get adds
// it to the program's own go.mod. In the checkout, build this module from tests/metrics.
module github.com/goc10d/goc10d/c10d/metrics

go 1.26.0

require github.com/prometheus/client_golang v1.25.0
