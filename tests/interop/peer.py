"""PyTorch's side of the store tests: one role per run, named by the first argument."""

import socket
import sys
from collections.abc import Callable
from datetime import timedelta

import torch.distributed as dist

HOST = "127.0.0.1"
PATIENCE = timedelta(minutes=2)
BRIEF = timedelta(milliseconds=50)
LARGEST = bytes(range(256)) * (8 << 12)


def expect(got: object, want: object) -> None:
    if got != want:
        raise AssertionError(f"got {got!r:.200}, want {want!r:.200}")


def expect_failure(call: Callable[[], object]) -> None:
    try:
        call()
    except dist.DistError:
        return
    raise AssertionError("the call succeeded")


def converse(store: dist.Store) -> None:
    """Answers `converse` in store_test.go."""
    store = dist.PrefixStore("talk", store)
    store.wait(["go/ready"])
    expect(store.get("go/text"), b"from \x00\xff Go")
    expect(store.get("go/empty"), b"")
    expect(store.get("go/largest"), LARGEST)
    expect(store.check(["go/deleted"]), False)
    expect(store.add("count", 2), -38)
    expect(store.compare_set("owner", "", "python"), b"go")
    expect(store.compare_set("owner", "go", "python"), b"python")
    expect(store.delete_key("go/text"), True)
    store.set("python/largest", LARGEST)
    store.set("python/ready", "from Python")
    store.wait(["go/done"])


def use_every_request(store: dist.Store, other: dist.Store) -> None:
    """Must hold on PyTorch's server and on ours alike."""
    store.multi_set(["a", "b"], ["1", ""])
    store.append("a", "2")
    store.append("c", "3")
    expect(store.multi_get(["a", "b", "c"]), [b"12", b"", b"3"])
    expect(sorted(store.list_keys()), ["a", "b", "c"])
    expect(store.num_keys(), 3)
    expect(store.compare_set("absent", "x", "y"), b"x")
    expect(store.check(["a", "absent"]), False)
    expect(store.delete_key("absent"), False)
    expect_failure(lambda: store.wait(["absent"], BRIEF))

    store.queue_push("q", "first")
    store.queue_push("q", "second")
    expect(store.queue_len("q"), 2)
    expect([other.queue_pop("q"), other.queue_pop("q", block=False)], [b"first", b"second"])
    expect_failure(lambda: store.queue_pop("q", block=False))

    expect_failure(lambda: store.barrier("gate", 2, BRIEF))
    other.barrier("gate", 2)
    expect(store.get("gate"), b"2")

    expect_failure(lambda: other.add("b", 1))
    expect(store.get("a"), b"12")


def serve(world_size: int | None, libuv: bool) -> dist.Store:
    """Prints the port. The socket is ours because PyTorch would bind every interface."""
    listener = socket.create_server((HOST, 0))
    port = listener.getsockname()[1]
    print(port, flush=True)
    return dist.TCPStore(
        HOST, port, world_size, True, PATIENCE, master_listen_fd=listener.detach(), use_libuv=libuv
    )


def connect(port: int) -> dist.Store:
    return dist.TCPStore(HOST, port, timeout=PATIENCE)


def main() -> None:
    match sys.argv[1:]:
        case ["server", flavour]:
            store = serve(2, libuv=flavour == "libuv")
            converse(store)
            sys.stdin.read()  # serve until the Go side has its last reply
        case ["client", port]:
            converse(connect(int(port)))
        case ["file", path]:
            store = dist.FileStore(path, 2)
            converse(store)
            sys.stdin.read()  # the Go side chooses who closes last
        case ["requests", port]:
            reference = serve(None, libuv=True)
            for server in (reference.port, int(port)):
                use_every_request(connect(server), connect(server))
        case _:
            sys.exit(f"unknown role: {sys.argv[1:]}")


if __name__ == "__main__":
    main()
