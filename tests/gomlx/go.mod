module github.com/goc10d/goc10d/tests/gomlx

go 1.27

require (
	github.com/gomlx/compute v0.1.44
	github.com/gomlx/go-xla v0.4.44
	github.com/gomlx/gomlx v0.28.51
	github.com/goc10d/goc10d v0.0.0
	github.com/goc10d/goc10d/c10d/ddp/gomlxddp v0.0.0
	github.com/stretchr/testify v1.12.1
)

require (
	github.com/go-json-experiment/json v1.27.2 // indirect
	github.com/go-logr/logr v1.4.3 // indirect
	github.com/google/uuid v1.6.0 // indirect
	github.com/pkg/errors v0.9.1 // indirect
	github.com/x448/float16 v0.8.4 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/exp v0.0.0-20260908205506-85c1c2202aba // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	google.golang.org/protobuf v1.36.11 // indirect
	k8s.io/klog/v2 v2.140.0 // indirect
)

replace (
	github.com/goc10d/goc10d => ../..
	github.com/goc10d/goc10d/c10d/ddp/gomlxddp => ../../c10d/ddp/gomlxddp
)
