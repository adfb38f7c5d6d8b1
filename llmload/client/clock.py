"""The kernel's receive timestamps, on the `time.monotonic` scale."""

import _socket
import contextlib
import functools
import os
import socket
import struct
import sys
from time import monotonic, sleep, time

SO_TIMESTAMPNS = 35  # the socket module does not export it
STAMP = struct.Struct("@ll")
STAMP_SPACE = 64
_SMALLEST_STEP_S = 1e-4
_LONGEST_START_S = 1.0


def kernel_stamps() -> bool:
    if sys.platform == "linux" and os.environ.get("LLMLOAD_CLOCK") != "recv":
        with contextlib.suppress(OSError, IndexError, struct.error):
            _measure_offset()
            return True
    return False


class KernelClock:
    """A stamp plus `offset` is a monotonic time, which can be trusted if it is not before `since`."""

    def __init__(self) -> None:
        _keep_stamping_on()
        self.offset = _measure_offset()
        self.since = 0.0
        self._wall_lead = time() - monotonic()

    def check(self) -> None:
        """Stamps are wall-clock times, so look for a step of that clock before each batch of reads."""
        lead = time() - monotonic()
        if abs(lead - self._wall_lead) > _SMALLEST_STEP_S:
            self._wall_lead = lead
            offset = _measure_offset()
            if abs(offset - self.offset) > _SMALLEST_STEP_S:
                self.offset, self.since = offset, monotonic()


@functools.cache
def _keep_stamping_on() -> _socket.socket:
    """Linux stamps segments only while some network socket asks for it, and is slow to start.

    So this one asks for as long as the process lives. It is connected to itself, to see when the stamps begin.
    """
    sock = _socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    sock.settimeout(_LONGEST_START_S)
    deadline = monotonic() + _LONGEST_START_S
    with contextlib.suppress(OSError):  # without loopback they begin all the same
        sock.bind(("127.0.0.1", 0))
        sock.connect(sock.getsockname())
        while monotonic() < deadline:
            sock.send(b".")
            if sock.recvmsg(1, STAMP_SPACE)[1]:
                break
            sleep(0.001)
    return sock


def _measure_offset() -> float:
    """Has the kernel stamp a message to ourselves: under libfaketime, `time.time` is not the kernel's wall clock."""
    sender, receiver = _probe_pair(os.getpid())
    offsets = []
    for _ in range(5):
        before = monotonic()
        sender.send(b".")
        seconds, nanoseconds = STAMP.unpack(receiver.recvmsg(1, STAMP_SPACE)[1][0][2])
        offsets.append(before - (seconds + nanoseconds * 1e-9))
    return float(max(offsets))  # the try with the least delay


@functools.cache
def _probe_pair(_pid: int) -> tuple[_socket.socket, _socket.socket]:
    """Kept open, since a step may come when no file can be opened. Forked workers must not share it."""
    sender, receiver = _socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    receiver.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    return sender, receiver
