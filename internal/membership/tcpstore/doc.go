// Package tcpstore is the client and the server of the TCP store, which speak the protocol of
// PyTorch's TCPStore.
//
// Package store wraps both for users. Our own packages also get what users do not need: leases,
// waits for a change, and reads that do not wait.
package tcpstore
