import builtins
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import Any, Generic, Self, TypeAlias, TypedDict, TypeVar, Unpack

from .errors import Error

_Data: TypeAlias = str | bytes | bytearray
_Time: TypeAlias = float | timedelta
_Key = TypeVar("_Key", bound=str | bytes)
_Value = TypeVar("_Value", bound=_Data)
_Version = TypeVar("_Version", bound=str | None)
_Item_co = TypeVar("_Item_co", covariant=True)

VERSION: str

class _Options(TypedDict, total=False):
    join: str | None
    client: bool
    data: str | PathLike[str] | None
    listen: list[str]
    announce: list[str]
    name: str | None
    zone: str | None
    weight: float
    capacity: int
    replicas: int
    found_if_new: bool
    never_found: bool
    forget_after: _Time | None
    timeout: _Time | None

class Entry:
    """A key's value. It can be pickled."""

    def __new__(
        cls,
        key: _Data,
        value: _Data,
        version: str,
        ttl: _Time | None = None,
        conflicts: Sequence[_Data] = ...,
    ) -> Self: ...
    @property
    def key(self) -> bytes: ...
    @property
    def value(self) -> bytes: ...
    @property
    def version(self) -> str:
        """Versions sort as text in the order of their writes."""
    @property
    def ttl(self) -> float | None:
        """The seconds that it had left when it was read, if it expires."""
    @property
    def conflicts(self) -> list[bytes]:
        """Values that the other side of a split ring gave the key."""

class Written:
    @property
    def version(self) -> str: ...
    @property
    def copies(self) -> int: ...

class Change:
    @property
    def entry(self) -> Entry | None: ...
    @property
    def missed(self) -> bool:
        """Whether states may have been skipped."""
    @property
    def stale(self) -> bool:
        """Whether the watch has lost the ring, so that this is only its last known state."""

class GroupChange:
    @property
    def version(self) -> str: ...
    @property
    def put(self) -> list[Entry]: ...
    @property
    def deleted(self) -> list[bytes]: ...
    @property
    def missed(self) -> bool:
        """Whether it sums up several changes."""
    @property
    def stale(self) -> bool:
        """Whether the watch has lost the ring."""
    @property
    def more(self) -> bool:
        """Whether the next one is a further part of it."""

class Leader:
    @property
    def value(self) -> bytes: ...
    @property
    def fence(self) -> str: ...

class Call:
    @property
    def key(self) -> bytes: ...
    @property
    def payload(self) -> bytes: ...
    def answer(self, answer: _Data) -> None:
        """Without one, the caller gets `OutcomeUnknown`."""

class Trace:
    """It prints as a table, and a notebook draws it on the ring."""

    @property
    def hops(self) -> list[str]:
        """The names of the peers on the way."""
    @property
    def owner(self) -> str: ...
    def to_dict(self) -> dict[str, Any]:
        """As `chordial trace --json`."""
    def _repr_svg_(self) -> str: ...

class Stream(Generic[_Item_co]):
    """For `for` and `async for`. A watch ends when it is closed, or with its node."""

    def __iter__(self) -> Self: ...
    def __next__(self) -> _Item_co: ...
    def __aiter__(self) -> Self: ...
    async def __anext__(self) -> _Item_co: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *exception: object) -> None: ...
    def close(self) -> None: ...

class _Claim:
    @property
    def fence(self) -> str | None:
        """A lock's, which is greater than that of every earlier holder."""
    @property
    def is_held(self) -> bool: ...

class Held(_Claim):
    """A lock or an announcement. It is renewed in the background while it is entered."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    def lost(self) -> None:
        """Waits until it is no longer held."""

class _AsyncHeld(_Claim):
    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *exception: object) -> None: ...
    async def lost(self) -> None: ...

class _Listings:
    def keys(self, prefix: _Data = "") -> Stream[bytes]:
        """Those of a node come in no order, and visit the whole ring."""
    def entries(self, prefix: _Data = "") -> Stream[Entry]: ...

class _Keys(_Listings):
    def get(self, key: _Data, *, stale: bool = False) -> Entry | None:
        """The key's latest value. With `stale`, whichever copy can be reached."""
    def put(
        self,
        key: _Data,
        value: _Data,
        *,
        ttl: _Time | None = None,
        if_absent: bool = False,
        if_version: str | None = None,
    ) -> Written:
        """Sets the key's value, and returns once every replica has it."""
    def delete(self, key: _Data, *, if_version: str | None = None) -> Written:
        """Removes the key's value, if it has one."""
    def touch(self, key: _Data, ttl: _Time, *, if_version: str | None = None) -> Written:
        """Has the key live for `ttl` from now. Its version stays."""

class _AsyncKeys(_Listings):
    async def get(self, key: _Data, *, stale: bool = False) -> Entry | None:
        """The key's latest value. With `stale`, whichever copy can be reached."""
    async def put(
        self,
        key: _Data,
        value: _Data,
        *,
        ttl: _Time | None = None,
        if_absent: bool = False,
        if_version: str | None = None,
    ) -> Written:
        """Sets the key's value, and returns once every replica has it."""
    async def delete(self, key: _Data, *, if_version: str | None = None) -> Written:
        """Removes the key's value, if it has one."""
    async def touch(self, key: _Data, ttl: _Time, *, if_version: str | None = None) -> Written:
        """Has the key live for `ttl` from now. Its version stays."""

class Group(_Keys):
    def list(self, prefix: _Data = "") -> builtins.list[Entry]:
        """The entries in order, as they were at one instant."""
    def watch(self, prefix: _Data = "") -> Stream[GroupChange]:
        """A snapshot, and then each change with no gap."""
    def watch_key(self, key: _Data) -> Stream[Change]:
        """One key's state, and then each change."""
    def commit(
        self,
        *,
        put: dict[_Key, _Value] | None = None,
        delete: Iterable[_Data] | None = None,
        expect: dict[_Key, _Version] | None = None,
    ) -> Written:
        """Makes all of it or none. `expect` has versions, and `None` for a key with no value."""
    def announce(self, key: _Data, value: _Data, *, ttl: _Time | None = None) -> Held:
        """A key that lives while this is entered."""

class _AsyncGroup(_AsyncKeys):
    async def list(self, prefix: _Data = "") -> builtins.list[Entry]:
        """The entries in order, as they were at one instant."""
    async def watch(self, prefix: _Data = "") -> Stream[GroupChange]:
        """A snapshot, and then each change with no gap."""
    async def watch_key(self, key: _Data) -> Stream[Change]:
        """One key's state, and then each change."""
    async def commit(
        self,
        *,
        put: dict[_Key, _Value] | None = None,
        delete: Iterable[_Data] | None = None,
        expect: dict[_Key, _Version] | None = None,
    ) -> Written:
        """Makes all of it or none. `expect` has versions, and `None` for a key with no value."""
    def announce(self, key: _Data, value: _Data, *, ttl: _Time | None = None) -> _AsyncHeld:
        """A key that lives while this is entered."""

class _Handle:
    @property
    def ticket(self) -> str:
        """What lets other nodes into its ring. Keep it as you would a password."""
    @property
    def name(self) -> str: ...
    def groups(self, prefix: _Data = "") -> Stream[bytes]: ...
    def calls(self) -> Stream[Call]:
        """The calls for the keys that this peer owns."""

class Node(_Keys, _Handle):
    """A peer or a client. With no ticket to `join` it founds a ring.

    The constructor returns once the node has its place.
    """

    def __new__(cls, **options: Unpack[_Options]) -> Self: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    def get_many(self, keys: Iterable[_Data]) -> list[Entry | None]:
        """The entry of each key, in order. It raises if any get fails."""
    def put_many(
        self, pairs: Mapping[_Key, _Data] | Iterable[tuple[_Data, _Data]]
    ) -> list[Written | Error]:
        """Each put succeeds or fails by itself, so its exception is returned, not raised."""
    def watch(self, key: _Data) -> Stream[Change]:
        """The key's state, and then each change."""
    def group(self, name: _Data) -> Group:
        """Keys that can be listed, watched and changed as one."""
    def lock(
        self,
        name: _Data,
        *,
        value: _Data | None = None,
        ttl: _Time | None = None,
        timeout: _Time | None = None,
    ) -> Held:
        """A lock, which entering waits for, up to `timeout`.

        Others see its `value` through `leader`.
        """
    def leader(self, name: _Data) -> Leader | None:
        """Who holds the lock."""
    def call(self, key: _Data, payload: _Data) -> bytes:
        """What the application on the key's owner answers. See `calls`."""
    def trace(self, key: _Data) -> Trace:
        """Looks the key up without the cache, and records each hop."""
    def peers(self) -> list[dict[str, Any]]:
        """As `chordial ring --json`."""
    def settled(self, timeout: _Time = 60) -> None:
        """Waits until every key has all its copies, in their places."""
    def stop(self) -> None:
        """Ends the node without a failed request. A peer in memory hands its data over."""
    def leave(self) -> None:
        """Hands everything over for good, and ends the node."""
    def abort(self) -> None:
        """Ends the node as a crash would."""

class AsyncNode(_AsyncKeys, _Handle):
    """The same for asyncio. It joins in the background, and entering it waits for that."""

    def __new__(cls, **options: Unpack[_Options]) -> Self: ...
    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *exception: object) -> None: ...
    async def get_many(self, keys: Iterable[_Data]) -> list[Entry | None]:
        """The entry of each key, in order. It raises if any get fails."""
    async def put_many(
        self, pairs: Mapping[_Key, _Data] | Iterable[tuple[_Data, _Data]]
    ) -> list[Written | Error]:
        """Each put succeeds or fails by itself, so its exception is returned, not raised."""
    async def watch(self, key: _Data) -> Stream[Change]:
        """The key's state, and then each change."""
    def group(self, name: _Data) -> _AsyncGroup:
        """Keys that can be listed, watched and changed as one."""
    def lock(
        self,
        name: _Data,
        *,
        value: _Data | None = None,
        ttl: _Time | None = None,
        timeout: _Time | None = None,
    ) -> _AsyncHeld:
        """A lock, which entering waits for, up to `timeout`.

        Others see its `value` through `leader`.
        """
    async def leader(self, name: _Data) -> Leader | None:
        """Who holds the lock."""
    async def call(self, key: _Data, payload: _Data) -> bytes:
        """What the application on the key's owner answers. See `calls`."""
    async def trace(self, key: _Data) -> Trace:
        """Looks the key up without the cache, and records each hop."""
    async def peers(self) -> list[dict[str, Any]]:
        """As `chordial ring --json`."""
    async def settled(self, timeout: _Time = 60) -> None:
        """Waits until every key has all its copies, in their places."""
    async def stop(self) -> None:
        """Ends the node without a failed request. A peer in memory hands its data over."""
    async def leave(self) -> None:
        """Hands everything over for good, and ends the node."""
    async def abort(self) -> None:
        """Ends the node as a crash would."""

class Doorbell:
    def fileno(self) -> int: ...
    def take(self) -> list[int]: ...

class Pending:
    def poll(self, doorbell: Doorbell, number: int) -> tuple[object] | None: ...
    def close(self) -> None: ...

def command(words: Sequence[str], program: str) -> int: ...
def stop_all() -> None: ...
