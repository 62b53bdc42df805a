"""Python's part of `chordial-bench operations`: prints an operation's median milliseconds."""

import json
import os
import statistics
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

import chordial

SECONDS = 0.4


def median_millis(timed: Callable[[], object], prepare: Callable[[], object]) -> float:
    times: list[float] = []
    end = time.monotonic() + SECONDS
    while len(times) < 3 or time.monotonic() < end:
        prepare()
        start = time.perf_counter()
        timed()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def measure(node: chordial.Node, operation: str, value: bytes, keys: list[str]) -> float | None:
    version = ""

    def reset() -> None:
        nonlocal version
        version = node.put("one", value).version

    def lock() -> None:
        with node.lock("lock"):
            pass

    def answer(owner: chordial.Node) -> None:
        for call in owner.calls():
            call.answer("done")

    calls: dict[str, Callable[[], object]] = {
        "get": lambda: node.get("one"),
        "put": reset,
        "delete": lambda: node.delete("one"),
        "conditional put": lambda: node.put("one", value, if_version=version),
        "touch": lambda: node.touch("one", 3600),
        "batch put": lambda: node.put_many((key, value) for key in keys),
        "batch get": lambda: node.get_many(keys),
        "listing": lambda: list(node.keys("many")),
        "group listing": lambda: node.group("group").list(),
        "transaction": lambda: node.group("other").commit(put={"a": value}, delete=["b"]),
        "lock and release": lock,
    }
    with ExitStack() as stack:
        if operation == "watch":
            watch = stack.enter_context(node.watch("one"))
            next(watch)
            calls[operation] = lambda: (node.put("one", value), next(watch))
        if operation == "routed request":
            owner = stack.enter_context(chordial.Node())
            client = stack.enter_context(chordial.Node(join=owner.ticket, client=True))
            threading.Thread(target=answer, args=[owner], daemon=True).start()
            time.sleep(SECONDS)
            calls[operation] = lambda: client.call("one", value)
        prepare = reset if operation in ("delete", "conditional put") else lambda: None
        return median_millis(calls[operation], prepare) if operation in calls else None


if __name__ == "__main__":
    operation, size, count = sys.argv[1:]
    value = bytes(ord("a") + byte % 26 for byte in os.urandom(int(size)))
    keys = [f"many {number}" for number in range(int(count))]
    with chordial.Node(join=os.environ["CHORDIAL_JOIN"], client=True) as node:
        print(json.dumps(measure(node, operation, value, keys)))
