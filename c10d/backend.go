package c10d

import (
	"context"
	"time"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/tensor"
)

// Backend moves the data of one rank of one group. Plug in your own through
// [Config.NewBackend], and check it with package c10dtest.
//
// Calls reach it with their arguments checked. An error that matches
// [ErrInvalid] or [ErrUnavailable] means that the call never started; any other
// breaks the group. To name the rank at fault, return an [*OpError] with only
// Peer and Err set.
//
// A backend that learns of failures between calls also has the method Err() error, which
// [Group.Done] polls. It returns nil until a peer has died or failed. It must not
// block, and may be called at the same time as any other method, or just after Close.
//
// A backend that can withdraw transfers also has the method
//
//	PostContext(ctx context.Context, call Call, done func(peer int, err error)) error
//
// which is like Post. If ctx ends before a peer has seen or matched the transfer, it drops that, and passes
// ctx.Err(), unwrapped, to done. Otherwise the transfer goes on. Without that method, the end of ctx breaks the group.
type Backend interface {
	// Run performs a collective, and returns once nothing touches its tensors.
	// It is called for one collective at a time, in order.
	Run(ctx context.Context, call Call) error

	// Post starts a send or a receive without blocking. Unless it returns an
	// error, it calls done once, from another goroutine, with the other rank.
	// The end of this transfer's context reaches the backend through Close.
	Post(call Call, done func(peer int, err error)) error

	// Close makes running and later calls fail, and leaves the group. It is
	// called once: with nil if the rank leaves in order, or with the failure
	// that the peers should learn of. It may be called from within done, so it
	// must not wait for that.
	Close(cause error) error
}

// Membership is a rank's place in a group that is being formed.
type Membership struct {
	Group      string
	Rank, Size int
	Store      store.Store   // whose keys belong to this group alone
	Timeout    time.Duration // for each wait for a peer
}

// Call describes a call on a [Group] by the arguments of its method. Fields
// that the method lacks are zero, and more fields may be added.
type Call struct {
	Kind Kind
	// Sequence numbers a rank's collectives from 1, refused ones included.
	Sequence uint32
	// A method with a single tensor, or a single list, has it as Dst or DstList.
	// Off the root, Gather has no dst and Scatter no src.
	Dst, Src         tensor.Tensor
	DstList, SrcList []tensor.Tensor
	Op               ReduceOp
	Root             int
	Peer, Tag        int
	BufferBytes      int
	RootIndex        int
	// SyncParams has its parameters as SrcList and its buffers as DstList, replica after replica.
	Replicas int

	sharing *sharing   // set on the barrier with which Alloc begins
	events  raw.Events // of an Async call with CUDA tensors
}

// Kind tells which method of [Group] a [Call] came from.
type Kind uint8

// The kinds of call. More may be added.
const (
	KindBarrier Kind = iota
	KindBroadcast
	KindAllReduce
	KindReduce
	KindAllGather
	KindGather
	KindScatter
	KindReduceScatter
	KindAllToAll
	KindAllGatherList
	KindGatherList
	KindScatterList
	KindReduceScatterList
	KindAllToAllList
	KindBroadcastCoalesced
	KindAllReduceCoalesced
	KindSend
	KindRecv
	KindBroadcastMulti
	KindAllReduceMulti
	KindReduceMulti
	KindAllGatherMulti
	KindReduceScatterMulti
	KindSyncParams
)

// String returns the name of the method.
func (k Kind) String() string {
	if int(k) >= len(kinds) {
		return "unknown"
	}
	return kinds[k].name
}

// form is numbered as in goc10d.h, and so are the flat kinds.
type form uint8

const (
	flat form = iota
	list
	coalesced
	multi
)

// side is what a kind takes as its dst or its src.
type side uint8

const (
	absent    side = iota
	single         // one tensor
	perRank        // a part for every rank
	rootParts      // a part for every rank, on the root alone
	many           // any number of tensors
)

type kindInfo struct {
	name            string
	base            Kind
	form            form
	dst, src        side
	reduces, rooted bool
}

var kinds = [...]kindInfo{
	KindBarrier:            {"Barrier", KindBarrier, flat, absent, absent, false, false},
	KindBroadcast:          {"Broadcast", KindBroadcast, flat, single, absent, false, true},
	KindAllReduce:          {"AllReduce", KindAllReduce, flat, single, absent, true, false},
	KindReduce:             {"Reduce", KindReduce, flat, single, absent, true, true},
	KindAllGather:          {"AllGather", KindAllGather, flat, perRank, single, false, false},
	KindGather:             {"Gather", KindGather, flat, rootParts, single, false, true},
	KindScatter:            {"Scatter", KindScatter, flat, single, rootParts, false, true},
	KindReduceScatter:      {"ReduceScatter", KindReduceScatter, flat, single, perRank, true, false},
	KindAllToAll:           {"AllToAll", KindAllToAll, flat, perRank, perRank, false, false},
	KindAllGatherList:      {"AllGatherList", KindAllGather, list, perRank, single, false, false},
	KindGatherList:         {"GatherList", KindGather, list, rootParts, single, false, true},
	KindScatterList:        {"ScatterList", KindScatter, list, single, rootParts, false, true},
	KindReduceScatterList:  {"ReduceScatterList", KindReduceScatter, list, single, perRank, true, false},
	KindAllToAllList:       {"AllToAllList", KindAllToAll, list, perRank, perRank, false, false},
	KindBroadcastCoalesced: {"BroadcastCoalesced", KindBroadcast, coalesced, many, absent, false, true},
	KindAllReduceCoalesced: {"AllReduceCoalesced", KindAllReduce, coalesced, many, absent, true, false},
	KindSend:               {name: "Send", dst: single},
	KindRecv:               {name: "Recv", dst: single},
	KindBroadcastMulti:     {"BroadcastMulti", KindBroadcast, multi, many, absent, false, true},
	KindAllReduceMulti:     {"AllReduceMulti", KindAllReduce, multi, many, absent, true, false},
	KindReduceMulti:        {"ReduceMulti", KindReduce, multi, many, absent, true, true},
	KindAllGatherMulti:     {"AllGatherMulti", KindAllGather, multi, many, many, false, false},
	KindReduceScatterMulti: {"ReduceScatterMulti", KindReduceScatter, multi, many, many, true, false},
	KindSyncParams:         {name: "SyncParams"},
}
