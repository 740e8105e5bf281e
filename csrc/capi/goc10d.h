/* The C interface of goc10d.
 *
 * Rules that hold throughout:
 *
 * 1. A function that can fail returns NULL on success, and otherwise an error that the caller
 *    frees. No exception crosses this interface, and nothing exits or prints.
 * 2. A pointer may be NULL only where that is said, or when it points at zero elements.
 * 3. Arguments are borrowed until the function returns, except in goc10d_post and
 *    goc10d_group_count_waits.
 * 4. For each group, one thread at a time may be in goc10d_run, and one in
 *    goc10d_await. Any thread may call the rest, and goc10d_group_destroy comes last.
 * 5. A call that is refused for its arguments leaves the group usable. Any other error breaks the
 *    group, and later calls return that first error.
 * 6. Structs that start with struct_size may grow: zero one, then set struct_size to its sizeof.
 *    The fields that an older program's struct lacks count as zero. Numbers and fields never change
 *    their meaning.
 */
#ifndef GOC10D_H
#define GOC10D_H

/* NOLINTBEGIN(modernize-*,performance-enum-size): this header is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GOC10D_API __attribute__((visibility("default")))

/* Rises with each addition. A program needs a library whose version is at least its header's. */
#define GOC10D_ABI_VERSION 7
GOC10D_API uint32_t goc10d_abi_version(void);

/* Errors */

enum {
  GOC10D_OK,
  GOC10D_INVALID,     /* a bad argument */
  GOC10D_MISMATCH,    /* two ranks made different calls */
  GOC10D_PEER_LOST,   /* a peer died or closed the group */
  GOC10D_ABORTED,     /* a rank gave up */
  GOC10D_CLOSED,      /* this rank closed the group */
  GOC10D_UNAVAILABLE, /* a backend, a device or a resource is unavailable */
  GOC10D_DEADLINE,
  GOC10D_CANCELLED,
  GOC10D_INTERNAL
};

typedef struct goc10d_error {
  int32_t code;
  int32_t peer;   /* the rank at fault, or -1 */
  int32_t origin; /* the rank that met the error first, or -1 if that was this one */
  const char* message;
} goc10d_error;

/* NULL is allowed. */
GOC10D_API void goc10d_error_free(goc10d_error* error);

/* Tensors */

enum {
  GOC10D_BOOL = 1,
  GOC10D_INT8,
  GOC10D_UINT8,
  GOC10D_INT16,
  GOC10D_INT32,
  GOC10D_INT64,
  GOC10D_UINT16,
  GOC10D_UINT32,
  GOC10D_UINT64,
  GOC10D_FLOAT16,
  GOC10D_BFLOAT16,
  GOC10D_FLOAT32,
  GOC10D_FLOAT64,
  GOC10D_COMPLEX64,
  GOC10D_COMPLEX128
};

enum { GOC10D_CPU, GOC10D_CUDA, GOC10D_VIRTUAL };

#define GOC10D_MAX_DIMS 32

typedef struct goc10d_tensor {
  void* data;
  int64_t count;
  int32_t dtype;
  int32_t device_type;
  int32_t device_index;
  int32_t dims;           /* 0 for contiguous elements, which need no shape or strides */
  const int64_t* shape;   /* its product is count */
  const int64_t* strides; /* in elements, not negative */
  /* On CUDA, the CUstream whose work a call waits for, or a result of goc10d_events_record. 0 is
   * the default stream of the context that the memory belongs to. */
  uintptr_t stream;
} goc10d_tensor;

/* Marks the work that has been queued so far on the tensors' streams. A call that is made later,
 * with `events` as a tensor's stream, waits for that work alone. The streams may be gone by then.
 */
GOC10D_API goc10d_error* goc10d_events_record(const goc10d_tensor* tensors, size_t tensors_len,
                                              uintptr_t* events);
/* 0 is allowed. */
GOC10D_API void goc10d_events_destroy(uintptr_t events);

/* Sets `yes` to whether kernels can work on the tensor on its own device. On the host it must be
 * contiguous, and on CUDA the GPU's kernels must be on. */
GOC10D_API goc10d_error* goc10d_has_kernels(const goc10d_tensor* tensor, int32_t* yes);

/* Copies between tensors of one dtype and count that do not overlap, on any devices. Between two on
 * one device that have kernels it also converts one float dtype to another, to nearest even. */
GOC10D_API goc10d_error* goc10d_copy(const goc10d_tensor* dst, const goc10d_tensor* src);

/* Groups tensors by dtype and device as PyTorch does: a bucket closes once it reaches its limit,
 * each next bucket takes the next limit, and the last limit repeats. Writes each tensor's bucket
 * number to `buckets`; they are numbered in the order of their first tensors. */
GOC10D_API goc10d_error* goc10d_assign_buckets(const goc10d_tensor* tensors, size_t tensors_len,
                                               const int64_t* limits_bytes, size_t limits_len,
                                               int64_t* buckets);

/* Optimisers, on floats */

/* The scalars of one step. With g = grad_scale * grad + grad_decay * value:
 * SGD:  first = momentum * first + gain * g, and value += step_size * d, where d is g without a
 *       first, g + momentum * first with nesterov, and else first.
 * Adam: first += (1 - beta1) * (g - first), second = beta2 * second + (1 - beta2) * g * g, and
 *       value = value_scale * value + step_size * first / (sqrt(second) / second_correction + eps).
 */
typedef struct goc10d_rule {
  double grad_scale, grad_decay, value_scale, step_size;
  double momentum, gain;
  double beta1, beta2, eps, second_correction;
  int32_t nesterov;
} goc10d_rule;

/* Makes a step on the value and the grad, which `first` and then `second` may follow: one of Adam
 * with both, and else of SGD. They are on one device, have kernels, and do not overlap.
 *
 * For a 16-bit value a master comes before `first`, and all three are float32. The step is made on
 * the master and rounded into the value. Where the value is not the master's rounding beforehand,
 * it first replaces the master. */
GOC10D_API goc10d_error* goc10d_update(const goc10d_rule* rule, const goc10d_tensor* tensors,
                                       size_t tensors_len);

/* Takes a contiguous host array. */
GOC10D_API goc10d_error* goc10d_sum_of_squares(int32_t dtype, int64_t count, const void* data,
                                               double* sum);
/* Gives the same bits for a tensor that has kernels, on any device. */
GOC10D_API goc10d_error* goc10d_tensor_sum_of_squares(const goc10d_tensor* tensor, double* sum);

/* The same conversion as in goc10d_copy, between host arrays that do not overlap. */
GOC10D_API goc10d_error* goc10d_convert(uint8_t* dst, int32_t to, const uint8_t* src, int32_t from,
                                        size_t count);

/* Adds to a CRC-32C as many of the first bytes as this processor can take faster than with its CRC
 * instruction, and returns their number, which may be 0. */
GOC10D_API size_t goc10d_advance_crc32c(uint32_t* crc, const uint8_t* data, size_t bytes);

/* Floats as 8-bit integers, in host arrays that do not overlap. A block holds a scale and 256
 * elements, which may be infinite or NaN. It is for sending, and its layout may change. */
typedef struct goc10d_quantized_block {
  uint32_t opaque[65];
} goc10d_quantized_block;

/* Fills as many blocks as `count` elements need. */
GOC10D_API goc10d_error* goc10d_quantize(goc10d_quantized_block* dst, const float* src,
                                         size_t count);
GOC10D_API goc10d_error* goc10d_dequantize(float* dst, const goc10d_quantized_block* src,
                                           size_t count);
/* Divides `terms` arrays of `blocks` blocks, which lie end to end, by a positive `divisor`. It adds
 * them in float32 from first to last, and rounds the sum once. */
GOC10D_API goc10d_error* goc10d_sum_quantized(goc10d_quantized_block* dst,
                                              const goc10d_quantized_block* src, size_t blocks,
                                              size_t terms, double divisor);

/* Devices other than the host. Each call has finished its work on them when it returns. */

/* Sets the elements of a tensor to zero. */
GOC10D_API goc10d_error* goc10d_zero(const goc10d_tensor* tensor);

/* Cuts the elements of a tensor that has kernels into blocks of 4096 bytes, of which the last may
 * be short. Writes the CRC-32C of each to `sums`, which is host memory with one entry for each. */
GOC10D_API goc10d_error* goc10d_checksums(const goc10d_tensor* tensor, uint32_t* sums,
                                          size_t sums_len);

/* Fails with GOC10D_UNAVAILABLE, and the reason, if there are none. */
GOC10D_API goc10d_error* goc10d_device_count(int32_t device_type, int32_t* count);

typedef struct goc10d_device_info {
  char model[256];
  int64_t memory_bytes;
} goc10d_device_info;

GOC10D_API goc10d_error* goc10d_device_describe(int32_t device_type, int32_t device_index,
                                                goc10d_device_info* info);

/* The memory is zeroed. */
GOC10D_API goc10d_error* goc10d_device_allocate(int32_t device_type, int32_t device_index,
                                                int64_t bytes, void** data);

/* NULL is allowed. */
GOC10D_API goc10d_error* goc10d_device_free(int32_t device_type, int32_t device_index, void* data);

/* Stores */

/* The key-value store through which the ranks of one new group find each other. The callbacks run
 * only within goc10d_group_create, and return GOC10D_OK or the code of an error. */
typedef struct goc10d_store {
  uintptr_t user;
  int32_t (*set)(uintptr_t user, const char* key, const void* value, size_t value_len);
  /* Waits for the key. The value comes from malloc, and the library frees it. */
  int32_t (*get)(uintptr_t user, const char* key, void** value, size_t* value_len);
} goc10d_store;

/* A store for the threads of one process, whose get waits for at most timeout_ns. */
GOC10D_API goc10d_error* goc10d_memory_store_create(int64_t timeout_ns, goc10d_store* store);
GOC10D_API void goc10d_memory_store_destroy(goc10d_store* store);

/* Backends */

/* The static name of each backend, and NULL after the last. */
GOC10D_API const char* goc10d_backend_name(size_t index);

/* Fails, saying how to enable it, unless the backend works here. Otherwise writes the library that
 * it uses and its version to `detail`, cut to detail_size bytes with the final zero. */
GOC10D_API goc10d_error* goc10d_backend_probe(const char* backend, char* detail,
                                              size_t detail_size);

/* Finalises MPI if this library initialised it and no group uses it, after which no group can.
 * mpirun fails a job that omits this. It waits for the other ranks, for at most timeout_ns. */
GOC10D_API goc10d_error* goc10d_mpi_finalize(int64_t timeout_ns);

/* The cores' worth of time that this process's container may use, or 0 if it has no limit. */
GOC10D_API double goc10d_cpu_quota(void);

/* Groups */

/* A waiting call polls this every 20 ms or so. It returns GOC10D_OK to go on, and otherwise
 * GOC10D_DEADLINE or GOC10D_CANCELLED. poll may be NULL. During goc10d_group_create, a thread of
 * the library's may call it too. */
typedef struct goc10d_interrupt {
  int32_t (*poll)(uintptr_t user);
  uintptr_t user;
} goc10d_interrupt;

typedef struct goc10d_config {
  size_t struct_size;
  const char* backend; /* "auto", or one of goc10d_backend_name's */
  int32_t rank;
  int32_t size;
  int64_t timeout_ns; /* bounds each wait for a peer */
  goc10d_store store; /* "mpi" takes one of zeros too, for a group of all of MPI_COMM_WORLD */
  goc10d_interrupt interrupt; /* for goc10d_group_create alone */
  const char* address;        /* an IP address at which other hosts reach this one, or NULL */
  int32_t skip_call_check;    /* saves the round in which ranks of different hosts compare calls */
  int64_t host_timeout_ns;    /* for a peer's host to answer a connection; 0 stands for 20 s */
} goc10d_config;

typedef struct goc10d_group goc10d_group;

/* Returns once all ranks have joined. */
GOC10D_API goc10d_error* goc10d_group_create(const goc10d_config* config, goc10d_group** group);

/* The backend in use, never "auto". The string is static. */
GOC10D_API const char* goc10d_group_backend(const goc10d_group* group);

typedef enum goc10d_feature {
  GOC10D_WITHDRAWS = 1 << 0,         /* goc10d_withdraw works */
  GOC10D_HAS_TAGS = 1 << 1,          /* a transfer may have a tag other than 0 */
  GOC10D_SHARES_MEMORY = 1 << 2,     /* all host data moves through shared memory */
  GOC10D_ONE_ADDRESS_SPACE = 1 << 3, /* the ranks are threads of one process */
  GOC10D_USES_MPI = 1 << 4
} goc10d_feature;

/* The features that the backend in use has, as bits. */
GOC10D_API uint32_t goc10d_group_features(const goc10d_group* group);

/* The size from which a collective of its own costs a tensor less than being packed with others,
 * for tensors on the host or on devices. GOC10D_COALESCED goes by it. It is equal on all ranks. */
GOC10D_API size_t goc10d_group_alone_bytes(const goc10d_group* group, int32_t on_host);

/* NULL while the peer takes part in the group. Once it has died, left or given up: the group's
 * first failure, or else GOC10D_PEER_LOST. GOC10D_ANY_SOURCE asks whether any peer has died or
 * given up. It does not block or break the group, and may come from any thread. */
GOC10D_API goc10d_error* goc10d_group_check_present(goc10d_group* group, int32_t peer);

/* The IP address at which other hosts reach this rank, which lasts as long as the group. It is ""
 * if all ranks share a host or the group has no store, and loopback if "mpi" has found no other. */
GOC10D_API const char* goc10d_group_address(const goc10d_group* group);

/* For a caller that has seen a peer's host vanish, which closes no connection and which the library
 * does not watch for. The peer then counts as dead, unless it is known to have left. The calls that
 * need it get GOC10D_PEER_LOST with the message "rank PEER REASON". It may come from any thread. */
GOC10D_API goc10d_error* goc10d_group_disconnect(goc10d_group* group, int32_t peer,
                                                 const char* reason);

/* The words that count a group's waits for peers. A wait that goes on adds to them every 20 ms. */
enum {
  GOC10D_WAITS_TOTAL,   /* nanoseconds */
  GOC10D_WAITS_AWAITED, /* the rank that is waited for now plus one, or 0 */
  GOC10D_WAITS_BY_PEER  /* the first of a word for each rank: the nanoseconds waited for it */
};

/* Has the group count the waits of its collectives, and those of its transfers, in two arrays of
 * GOC10D_WAITS_BY_PEER + size zeros. Either may be NULL. They stay in use until the group is
 * destroyed, and any thread may read their words atomically. No other call may be running. */
GOC10D_API void goc10d_group_count_waits(goc10d_group* group, int64_t* collectives,
                                         int64_t* transfers);

/* Breaks the group, and makes its running calls return. With GOC10D_CLOSED this rank merely leaves;
 * with any other code the peers fail too, and see the message. `peer` is at fault, or -1.
 * For GOC10D_DEADLINE it first spends up to half a second on finding whom `peer` waits for.
 * With GOC10D_OK the cause is what goc10d_group_check_present says of GOC10D_ANY_SOURCE, if it says
 * anything, so that a peer's failure is passed on as that peer's. */
GOC10D_API void goc10d_group_abort(goc10d_group* group, int32_t code, int32_t peer,
                                   const char* message);

/* May come before goc10d_group_destroy, while no other call runs. A rank that only gives data does
 * not wait for it to be taken, so this reports a message or a call with a root that some rank left
 * without taking, and a mismatch that a peer has found. On a broken group it reports nothing. */
GOC10D_API goc10d_error* goc10d_group_close(goc10d_group* group);

/* Leaves the group without waiting for the peers. NULL is allowed. */
GOC10D_API void goc10d_group_destroy(goc10d_group* group);

/* Collectives */

enum {
  GOC10D_BARRIER,
  GOC10D_BROADCAST,      /* in place, in dst */
  GOC10D_ALL_REDUCE,     /* in place, in dst */
  GOC10D_REDUCE,         /* in place, in dst, which changes only on the root */
  GOC10D_ALL_GATHER,     /* dst has a part per rank */
  GOC10D_GATHER,         /* dst has a part per rank, and is ignored off the root */
  GOC10D_SCATTER,        /* src has a part per rank, and is ignored off the root */
  GOC10D_REDUCE_SCATTER, /* src has a part per rank */
  GOC10D_ALL_TO_ALL      /* both have a part per rank */
};

enum {
  GOC10D_FLAT,      /* one tensor on each side; parts are its equal, consecutive ranges */
  GOC10D_LIST,      /* parts are tensors of their own, of any lengths */
  GOC10D_COALESCED, /* broadcast or all-reduce of every tensor in dst */
  GOC10D_MULTI /* L flat tensors on each side, of which rank k's j-th acts as member k * L + j */
};

enum {
  GOC10D_SUM,
  GOC10D_AVG,
  GOC10D_PRODUCT,
  GOC10D_MIN,
  GOC10D_MAX,
  GOC10D_BIT_AND,
  GOC10D_BIT_OR,
  GOC10D_BIT_XOR,
  GOC10D_PRE_MUL_SUM
};

/* No two tensors overlap, except that in all-gather and reduce-scatter one side may be exactly this
 * rank's part of the other. */
typedef struct goc10d_call {
  size_t struct_size;
  int32_t kind;
  int32_t form;
  const goc10d_tensor* dst;
  size_t dst_len;
  const goc10d_tensor* src;
  size_t src_len;
  int32_t op;
  int32_t root;
  double factor;        /* this rank's, for GOC10D_PRE_MUL_SUM */
  int64_t buffer_bytes; /* for GOC10D_COALESCED */
  uint32_t sequence;    /* the call's number, which the ranks compare; 0 for the next one */
  int32_t root_index;   /* among the root's tensors, for GOC10D_MULTI */
  goc10d_interrupt interrupt;
} goc10d_call;

/* Runs a collective. Once it returns, with or without an error, no rank touches its tensors. */
GOC10D_API goc10d_error* goc10d_run(goc10d_group* group, const goc10d_call* call);

/* The copies of a module that one rank keeps. Each list holds the first replica's tensors, then
 * the second's, and so on. No two overlap. */
typedef struct goc10d_replicas {
  size_t struct_size;
  size_t count;
  const goc10d_tensor* params;
  size_t params_len;
  const goc10d_tensor* buffers;
  size_t buffers_len;
  int64_t buffer_bytes; /* this and the rest are as in goc10d_call */
  uint32_t sequence;
  goc10d_interrupt interrupt;
} goc10d_replicas;

/* Copies the first replica's parameters to the others, and the buffers of rank 0's first replica to
 * every replica of every rank. It counts as a goc10d_run, but without buffers it needs no peer. */
GOC10D_API goc10d_error* goc10d_sync_params(goc10d_group* group, const goc10d_replicas* replicas);

/* Memory that peers reach directly */

typedef struct goc10d_memory goc10d_memory;

/* A collective, numbered as in goc10d_call, in which all ranks ask for the same size. Collectives
 * on this memory need no copy. It is zeroed, and stays valid until it is freed, also after the
 * group has gone. `*memory` is NULL, with no error, if the backend has no such memory, or if a rank
 * of this host cannot have it or passed 0 for `wanted`: ordinary memory serves then. */
GOC10D_API goc10d_error* goc10d_alloc(goc10d_group* group, int64_t bytes, int32_t wanted,
                                      uint32_t sequence, goc10d_interrupt interrupt,
                                      goc10d_memory** memory);
GOC10D_API void* goc10d_memory_data(const goc10d_memory* memory);
/* NULL is allowed. */
GOC10D_API void goc10d_memory_free(goc10d_memory* memory);

/* Sends and receives */

#define GOC10D_ANY_SOURCE (-1)

typedef struct goc10d_transfer {
  size_t struct_size;
  uint64_t id;     /* the caller's name for it */
  int32_t sending; /* 0 to receive */
  int32_t peer;
  int64_t tag;
  goc10d_tensor tensor;
} goc10d_transfer;

#define GOC10D_WITHDRAWN (-2)

typedef struct goc10d_completion {
  uint64_t id;
  int32_t peer; /* or GOC10D_WITHDRAWN */
} goc10d_completion;

/* Performs a transfer if that needs no wait, as for a short send between the ranks of one host or
 * a receive whose message has come, and sets *done to whether it did. The id is ignored. */
GOC10D_API goc10d_error* goc10d_try_transfer(goc10d_group* group, const goc10d_transfer* transfer,
                                             int32_t* done);

/* Queues a transfer behind the earlier ones with its peer and tag. The tensor's data, shape and
 * strides stay in use until goc10d_await returns its id or an error. It waits only for the work
 * that is on the tensor's stream now. */
GOC10D_API goc10d_error* goc10d_post(goc10d_group* group, const goc10d_transfer* transfer);

/* Moves the queued transfers along until one completes. They may stand still outside this function.
 * An error ends them all; to call it with none queued is one. */
GOC10D_API goc10d_error* goc10d_await(goc10d_group* group, goc10d_interrupt interrupt,
                                      goc10d_completion* completion);

/* A blocking send, a blocking receive, or both at once. Their ids are ignored. */
typedef struct goc10d_send_recv_call {
  size_t struct_size;
  const goc10d_transfer* send;    /* may be NULL */
  const goc10d_transfer* receive; /* may be NULL */
  goc10d_interrupt interrupt;
  /* Gets each transfer from goc10d_post that completes meanwhile, with the interrupt's `user`.
   * Those must not have the two highest ids. It may be NULL if none is queued. */
  void (*on_completion)(uintptr_t user, uint64_t id, int32_t peer);
  int32_t source; /* is set to the rank that was received from, or to GOC10D_WITHDRAWN */
} goc10d_send_recv_call;

/* Returns once the transfers have completed. It counts as a goc10d_await, so any error but a
 * refusal ends the queued transfers too. */
GOC10D_API goc10d_error* goc10d_send_recv(goc10d_group* group, goc10d_send_recv_call* call);

/* Asks to take back a receive that no sender has matched, or a send of which the peer has seen
 * nothing. If that succeeds, the transfer completes with the peer GOC10D_WITHDRAWN and has had no
 * effect; otherwise it goes on. An id that no unfinished transfer has is ignored. The id of the
 * only transfer of a goc10d_send_recv is UINT64_MAX, and the outcome is then in `source`. It does
 * not block, and may come from any thread or from an interrupt. */
GOC10D_API goc10d_error* goc10d_withdraw(goc10d_group* group, uint64_t id);

/* Spends about half a second at most on finding whom `peer` waits for, and breaks nothing. Returns
 * the group's failure if there is one, and else GOC10D_DEADLINE with the rank at the end of the
 * chain of waits, and with what is known of that chain after `message`. It may come from any
 * thread. */
GOC10D_API goc10d_error* goc10d_group_explain_deadline(goc10d_group* group, int32_t peer,
                                                       const char* message);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size) */

#endif /* GOC10D_H */
