"""A ring for your tests. With the package installed, pytest has the fixture `chordial_ring`."""

from collections.abc import Iterator

import pytest

from ._native import Node


@pytest.fixture
def chordial_ring() -> Iterator[list[Node]]:
    """Three settled peers in memory, named p0, p1 and p2. `abort` one to see a crash."""
    nodes = [Node(name="p0")]
    try:
        nodes += [Node(join=nodes[0].ticket, name=name) for name in ("p1", "p2")]
        nodes[0].settled()
        yield nodes
    finally:
        for node in nodes:
            node.abort()
