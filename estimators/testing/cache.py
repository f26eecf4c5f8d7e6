"""Results that several tests share, such as the fit of one variable on one conditioning set.

A result is found by the values that it was computed from, and not by the names of columns. So a subset of the rows, a
lag or a filtered series gets an entry of its own, and an entry that was evicted is computed again as it was.

Example:
    >>> import torch
    >>> def total(variable):
    ...     print("computed")
    ...     return variable.continuous.sum()
    >>> cache = Cache(max_bytes=10_000)
    >>> [float(cache.call(total, Variable.of_numbers(torch.ones(3, 1)))) for _ in range(2)]
    computed
    [3.0, 3.0]
"""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

from torch import Tensor

from depbench.core.samples import Samples, Variable

T = TypeVar("T")

DEFAULT_MAX_BYTES = 2**28
# What an entry takes beside its tensors: its key, and the Python objects that hold them.
_ENTRY_BYTES = 2**10


class Cache:
    """Keeps the most recently used results that fit into ``max_bytes``. Threads may share it; a copy starts empty.

    Attributes:
        size: The bytes that it holds.
    """

    def __init__(self, max_bytes: int = DEFAULT_MAX_BYTES) -> None:
        self.max_bytes = max_bytes
        self.size = 0
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type["Cache"], tuple[int]]:
        return Cache, (self.max_bytes,)

    def call(self, function: Callable[..., T], *arguments: Variable | Tensor | Hashable) -> T:
        """``function(*arguments)``, which must depend on nothing else. The caller must not change the result.

        The cache itself may be among the arguments, for the function's own steps. It is no part of the key.
        """
        inputs = (each for each in arguments if each is not self)
        key = (function, *(fingerprint(each) if isinstance(each, Variable | Tensor) else each for each in inputs))
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key][0]
        result = function(*arguments)
        self._store(key, result)
        return result

    def _store(self, key: Hashable, result: object) -> None:
        storages = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage() for tensor in _tensors(result)}
        size = _ENTRY_BYTES + sum(storage.nbytes() for storage in storages.values())
        with self._lock:
            if size > self.max_bytes or key in self._entries:
                return
            self._entries[key] = (result, size)
            self.size += size
            while self.size > self.max_bytes:
                _, (_, freed) = self._entries.popitem(last=False)
                self.size -= freed


def fingerprint(value: Variable | Tensor) -> bytes:
    """A digest of its numbers, shapes and types."""
    digest = hashlib.sha256()
    for part in _tensors(value):
        values = part.cpu().numpy()
        digest.update(repr((values.shape, values.dtype.char)).encode())
        digest.update(values.tobytes())
    return digest.digest()


def is_reversed(data: Samples) -> bool:
    """Whether y comes before x in an order that does not depend on which is which: the wider first, else by value."""
    if data.x.width != data.y.width:
        return data.y.width > data.x.width
    return fingerprint(data.y) > fingerprint(data.x)


def _tensors(value: object) -> Iterator[Tensor]:
    """Those in a result, at any depth of sequences and attributes."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _tensors(part)
    elif hasattr(value, "__dict__"):
        yield from _tensors(list(vars(value).values()))
