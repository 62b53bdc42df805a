"""Has asyncio step through native calls, on the loop's own thread."""

import asyncio
import itertools
import weakref
from collections.abc import Awaitable

from ._native import AsyncNode, Doorbell, Pending

_numbers = itertools.count()


class _Waiters:
    """One loop's calls that cannot get further for now."""

    def __init__(self) -> None:
        self.doorbell = Doorbell()
        self.by_number: dict[int, asyncio.Future[None]] = {}

    def wake(self) -> None:
        for number in self.doorbell.take():
            waiter = self.by_number.get(number)
            if waiter is not None and not waiter.done():
                waiter.set_result(None)


_waiters: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Waiters] = (
    weakref.WeakKeyDictionary()
)


async def drive(call: Pending) -> object:
    loop = asyncio.get_running_loop()
    waiters = _waiters.get(loop)
    if waiters is None:
        waiters = _waiters[loop] = _Waiters()
        loop.add_reader(waiters.doorbell, waiters.wake)
    number = next(_numbers)
    try:
        # A peer answers some calls at once, and a loop over those must not starve other tasks.
        if number % 64 == 0:
            await asyncio.sleep(0)
        while (result := call.poll(waiters.doorbell, number)) is None:
            waiter = waiters.by_number[number] = loop.create_future()
            await waiter
        return result[0]
    finally:
        waiters.by_number.pop(number, None)
        call.close()


async def enter(node: AsyncNode, joined: Awaitable[None]) -> AsyncNode:
    """`async with` does not exit what it has failed to enter."""
    try:
        await joined
    except BaseException:
        await node.abort()
        raise
    return node
