// Package schedulers tests jobs on a real SLURM of one node, and the manifests in the docs on a
// real Kubernetes API server. Run it with make test-schedulers.
//
// The daemons run unprivileged, in namespaces that have only loopback, and end with the tests. SLURM tracks processes
// by proctrack/linuxproc, and Kubernetes has no node, so no pod runs.
package schedulers
