"""A Chord-style DHT whose answers are right or refused. Start with `Node` or `AsyncNode`."""

import atexit

from ._native import (
    VERSION,
    AsyncNode,
    Call,
    Change,
    Entry,
    Group,
    GroupChange,
    Held,
    Leader,
    Node,
    Stream,
    Trace,
    Written,
    stop_all,
)
from .errors import (
    ConditionNotMet,
    Denied,
    Error,
    InvalidInput,
    OutcomeUnknown,
    TooLarge,
    Unavailable,
)

__all__ = [
    "AsyncNode",
    "Call",
    "Change",
    "ConditionNotMet",
    "Denied",
    "Entry",
    "Error",
    "Group",
    "GroupChange",
    "Held",
    "InvalidInput",
    "Leader",
    "Node",
    "OutcomeUnknown",
    "Stream",
    "TooLarge",
    "Trace",
    "Unavailable",
    "Written",
]

__version__ = VERSION

# A peer in memory hands its data over, and locks are released.
atexit.register(stop_all)
del stop_all
