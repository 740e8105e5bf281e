// Package store provides the key-value stores through which the ranks of a
// job find each other.
//
// [NewMemory] serves goroutines of one process, [OpenFile] processes that share
// a file system, and [Serve] with [Dial] processes that share a network.
// [Prefixed] divides any of them into namespaces. The file and TCP stores use
// the formats of PyTorch's FileStore and TCPStore, so either side of one may be
// a Python process.
//
// Every call ends when its context does, and a call that waits for a key holds
// up no other. A write whose context ends may or may not have taken effect.
package store
