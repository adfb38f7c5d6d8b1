"""The KV cache, in blocks: the GPU's pages, and the RAM and disk tiers below them."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass


def block_hashes(tokens: Sequence[Hashable], block_size: int, salt: Hashable = None) -> list[int]:
    """One for each full block. Each depends on all before it, so equal hashes mean equal prefixes."""
    last = hash(salt)
    ends = range(block_size, len(tokens) + 1, block_size)
    return [last := hash((last, tuple(tokens[end - block_size : end]))) for end in ends]


class GpuCache:
    """A block is open (being filled by one request), live (full, with its requests counted) or idle (evictable)."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._open = 0
        self._live: dict[int, int] = {}
        self._idle: OrderedDict[int, None] = OrderedDict()

    @property
    def used(self) -> int:
        return self._open + len(self._live)

    def match(self, blocks: Sequence[int]) -> Sequence[int]:
        """The leading blocks that are here."""
        for index, block in enumerate(blocks):
            if block not in self._live and block not in self._idle:
                return blocks[:index]
        return blocks

    def claim(self, hits: Sequence[int], new: int) -> bool:
        """Take blocks that are here and open new ones: all of them, or none."""
        if self.used + new + sum(block in self._idle for block in hits) > self.capacity:
            return False
        self._hold(hits)
        self._open += new
        for _ in range(self.used + len(self._idle) - self.capacity):
            self._idle.popitem(last=False)
        return True

    def seal(self, blocks: Sequence[int]) -> None:
        """Open blocks are now full, and can be shared."""
        self._open -= len(blocks)
        self._hold(blocks)

    def release(self, sealed: Sequence[int], still_open: int) -> None:
        self._open -= still_open
        for block in reversed(sealed):  # tails are evicted first: a prefix is of no use without its head
            if holders := self._live.pop(block) - 1:
                self._live[block] = holders
            else:
                self._idle[block] = None

    def clear(self) -> None:
        self._idle.clear()

    def _hold(self, blocks: Sequence[int]) -> None:
        for block in blocks:
            self._idle.pop(block, None)
            self._live[block] = self._live.get(block, 0) + 1


@dataclass
class Link:
    """One direction of a bus. Transfers take turns."""

    bytes_per_s: float
    block_bytes: int
    moved_bytes: int = 0
    free_at: float = 0.0

    @property
    def busy_s(self) -> float:
        return self.moved_bytes / self.bytes_per_s

    def move(self, blocks: int, now: float) -> float:
        """When they will have arrived."""
        if not blocks:
            return now
        self.moved_bytes += blocks * self.block_bytes
        self.free_at = max(self.free_at, now) + blocks * self.block_bytes / self.bytes_per_s
        return self.free_at


class Tier:
    """Copies of prompts' blocks. The least recently used go first."""

    def __init__(self, capacity: int, bytes_per_s: float, block_bytes: int) -> None:
        self.capacity = capacity
        self.blocks: OrderedDict[int, None] = OrderedDict()
        self.reads = Link(bytes_per_s, block_bytes)
        self.writes = Link(bytes_per_s, block_bytes)

    def keep(self, blocks: Sequence[int]) -> int:
        """Returns how many of them were new here."""
        before = len(self.blocks)
        for block in reversed(blocks[: self.capacity]):
            self.blocks[block] = None
            self.blocks.move_to_end(block)
        new = len(self.blocks) - before
        for _ in range(len(self.blocks) - self.capacity):
            self.blocks.popitem(last=False)
        return new
