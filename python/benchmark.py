"""Times the package beside OpenDHT's, each with 16 nodes in this process on loopback.

It needs `pip install opendht`, and the path of a release build of `chordial-bench`, whose rates
it gives beside its own. Every value that is read is verified.
"""

import asyncio
import json
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import opendht

import chordial

NODES = 16
KEYS = [f"key {number}" for number in range(2000)]
VALUE = b"v" * 100
SECONDS = 3


def median_micros(call: Callable[[str], object], keys: list[str]) -> float:
    times = []
    for key in keys:
        start = time.perf_counter()
        call(key)
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def time_opendht() -> tuple[float, float]:
    nodes = []
    for _ in range(NODES):
        config = opendht.DhtConfig()
        config.setRateLimit(-1, -1)
        node = opendht.DhtRunner()
        node.run(ipv4="127.0.0.1", port=0, config=config)
        nodes.append(node)
    for node in nodes[1:]:
        node.bootstrap("127.0.0.1", str(nodes[0].getBound().getPort()))
    time.sleep(SECONDS)

    def put(key: str) -> None:
        random.choice(nodes).put(opendht.InfoHash.get(key), opendht.Value(VALUE))

    def get(key: str) -> None:
        assert random.choice(nodes).get(opendht.InfoHash.get(key))[0].data == VALUE

    puts = median_micros(put, KEYS)
    gets = median_micros(get, KEYS)
    for node in nodes:
        node.join()
    return gets, puts


def time_chordial() -> tuple[float, float]:
    nodes = [chordial.Node()]
    nodes += [chordial.Node(join=nodes[0].ticket) for _ in range(NODES - 1)]
    nodes[0].settled()

    def get(key: str) -> None:
        entry = random.choice(nodes).get(key)
        assert entry and entry.value == VALUE

    puts = median_micros(lambda key: random.choice(nodes).put(key, VALUE), KEYS)
    gets = median_micros(get, KEYS)
    for node in nodes:
        node.abort()
    return gets, puts


async def rates() -> tuple[float, float]:
    """Gets a second from one client to three peers: with 64 in flight, and through `get_many`."""
    peers = [chordial.Node()]
    peers += [chordial.Node(join=peers[0].ticket) for _ in range(2)]
    peers[0].settled()
    async with chordial.AsyncNode(join=peers[0].ticket, client=True) as client:
        await client.put_many((key, VALUE) for key in KEYS)

        async def work(end: float, batch: int) -> int:
            count = 0
            while time.monotonic() < end:
                if batch == 1:
                    entries = [await client.get(random.choice(KEYS))]
                else:
                    entries = await client.get_many(KEYS[:batch])
                assert all(entry and entry.value == VALUE for entry in entries)
                count += batch
            return count

        end = time.monotonic() + SECONDS
        singles = sum(await asyncio.gather(*(work(end, 1) for _ in range(64))))
        return singles / SECONDS, await work(time.monotonic() + SECONDS, 2000) / SECONDS


if __name__ == "__main__":
    for name, ours, theirs in zip(("get", "put"), time_chordial(), time_opendht(), strict=True):
        print(f"a {name}: {ours:.0f} µs, and OpenDHT's {theirs:.0f}: {theirs / ours:.1f} times")
    rust = json.loads(subprocess.check_output([sys.argv[1], "batch"]))
    singles, batched = asyncio.run(rates())
    for name, ours, theirs in (
        ("with 64 in flight", singles, rust["singles_per_second"]),
        ("through get_many", batched, rust["keys_per_second"]),
    ):
        print(f"gets a second {name}: {ours:,.0f}, and Rust's {theirs:,.0f}: {ours / theirs:.0%}")
