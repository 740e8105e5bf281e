module github.com/goc10d/goc10d/tests/metrics

go 1.26.0

require (
	github.com/prometheus/client_golang v1.25.0
	github.com/goc10d/goc10d v0.0.0
	github.com/goc10d/goc10d/c10d/metrics v0.0.0
	github.com/stretchr/testify v1.12.1
)

require (
	github.com/beorn7/perks v1.0.1 // indirect
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/munnerz/goautoneg v0.0.0-20191010083416-a7dc8b61c822 // indirect
	github.com/prometheus/client_model v0.6.3 // indirect
	github.com/prometheus/common v0.72.0 // indirect
	github.com/prometheus/procfs v0.22.0 // indirect
	github.com/x448/float16 v0.8.4 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)

replace (
	github.com/goc10d/goc10d => ../..
	github.com/goc10d/goc10d/c10d/metrics => ../../c10d/metrics
)
