"""A gzip file that is appended to line by line, and can be read while it grows or after a kill.

Each append is flushed, so it is readable at once and yet refers back to the lines before it. A new gzip member starts
every so often: a reader can begin at any of them, and damage costs only the one that it is in.
"""

import os
import struct
import zlib
from typing import IO, NamedTuple

SUFFIX = ".gz"
MEMBER_BYTES = 256 * 1024  # before compression

_GZIP = zlib.MAX_WBITS + 16
_LEVEL = 4  # higher ones take twice the time, to save a tenth
_MEMBER_START = b"\x1f\x8b\x08\0\0\0\0\0"  # deflated, with no name and no date
_FLUSHED = b"\0\0\xff\xff"
_EMPTY_LAST_BLOCK = b"\x03\0"
_READ_BYTES = 32 * 1024
_MOST_BYTES = 256 * 1024 * 1024  # in one member


class Compressor:
    def __init__(self) -> None:
        self._member = zlib.compressobj(_LEVEL, wbits=_GZIP)
        self._size = 0

    def add(self, lines: bytes) -> bytes:
        """Returns what to append."""
        self._size += len(lines)
        packed = self._member.compress(lines)
        return packed + (self.end() if self._size >= MEMBER_BYTES else self._member.flush(zlib.Z_SYNC_FLUSH))

    def end(self) -> bytes:
        """Returns what makes the file whole. More may be added after it."""
        packed = self._member.flush() if self._size else b""
        self._member, self._size = zlib.compressobj(_LEVEL, wbits=_GZIP), 0
        return packed


class Member(NamedTuple):
    text: bytes | None  # None if it is damaged
    end: int | None  # where the next one starts; None while it is unfinished


def read_member(file: IO[bytes], start: int) -> Member:
    file.seek(start)
    member, text = zlib.decompressobj(_GZIP), bytearray()
    try:
        while not member.eof and (packed := file.read(_READ_BYTES)):
            text += member.decompress(packed)
            if len(text) > _MOST_BYTES:
                raise zlib.error
    except zlib.error:
        return Member(None, next_member(file, start + 1))
    return Member(bytes(text), file.tell() - len(member.unused_data) if member.eof else None)


def next_member(file: IO[bytes], offset: int) -> int:
    """Where the first one from there on starts, or else the end of the file."""
    while True:
        file.seek(offset)
        packed = file.read(_READ_BYTES)
        if (found := packed.find(_MEMBER_START)) >= 0:
            return offset + found
        if len(packed) < _READ_BYTES:
            return offset + len(packed)
        offset += _READ_BYTES - len(_MEMBER_START)


def repair(descriptor: int) -> None:
    """Ends a member that a kill or a full disk left open, after its last whole append."""
    with open(descriptor, "rb", buffering=0, closefd=False) as file:
        size = file.seek(0, os.SEEK_END)
        start = _last_member(file, size)
        if start == size or read_member(file, start).end is not None:
            return
        file.seek(start)
        packed = file.readall()
    whole = packed[: packed.rfind(_FLUSHED) + len(_FLUSHED)] if _FLUSHED in packed else b""
    text = zlib.decompressobj(_GZIP).decompress(whole)
    os.ftruncate(descriptor, start + len(whole))
    if whole:
        os.write(descriptor, _EMPTY_LAST_BLOCK + struct.pack("<II", zlib.crc32(text), len(text)))


def _last_member(file: IO[bytes], size: int) -> int:
    """Where it starts, even if only a part of its first bytes was written."""
    back = _READ_BYTES
    while (start := next_member(file, max(0, size - back))) == size and back < size:
        back *= 2
    start = 0 if start == size else start
    while (end := read_member(file, start).end) is not None and end < size:
        start = end
    return start
