"""Messages between pytest and its children.

They hold plain values only: unpickling a test's objects would import its modules in the parent.
"""

import marshal
import socket
import struct
from typing import Any

Message = tuple[Any, ...]
_LENGTH = struct.Struct("!Q")


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.at_end = False
        self._buffer = bytearray()

    def send(self, *message: Any) -> None:
        payload = marshal.dumps(message)
        self.socket.sendall(_LENGTH.pack(len(payload)) + payload)

    def receive(self) -> Message | None:
        """Wait for the next message. None once the other end has closed."""
        while (message := self._take()) is None and not self.at_end:
            self._read(0)
        return message

    def receive_ready(self) -> list[Message]:
        """The whole messages that have arrived. A sender may have died halfway through one."""
        while not self.at_end and self._read(socket.MSG_DONTWAIT):
            pass
        return list(iter(self._take, None))

    def _read(self, flags: int) -> bool:
        try:
            data = self.socket.recv(2**16, flags)
        except BlockingIOError:
            return False
        except ConnectionResetError:
            data = b""
        self.at_end = not data
        self._buffer += data
        return True

    def _take(self) -> Message | None:
        if len(self._buffer) < _LENGTH.size:
            return None
        end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
        if len(self._buffer) < end:
            return None
        message: Message = marshal.loads(self._buffer[_LENGTH.size : end])
        del self._buffer[:end]
        return message


def is_plain(value: Any) -> bool:
    """Whether it can be sent as it is."""
    if type(value) is dict:
        return all(map(is_plain, value.items()))
    if type(value) in (list, tuple):
        return all(map(is_plain, value))
    return value is None or type(value) in (str, int, bool, float, bytes)


def plain(value: Any) -> Any:
    """A copy made of built-in types. Anything else, such as a recorded tensor, becomes text."""
    if value is None or type(value) in (str, int, bool, float, bytes):
        return value
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, tuple):
        return tuple(plain(item) for item in value)
    return float(value) if isinstance(value, float) else "".join([str(value), ""])
