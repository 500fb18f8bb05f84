"""HTTP/1.1 on loopback, with a thread for each connection."""

import socket
import socketserver
import threading
from collections.abc import Callable
from contextlib import suppress

from .delivery import Response

Answer = Callable[[str, str, dict[str, str], bytes], Response]


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024  # With the default of 5, a burst of clients waits a second for TCP to retry.

    def __init__(self, answer: Answer, closing: threading.Event) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.answer = answer
        self.closing = closing
        self.port: int = self.server_address[1]
        self.connections: set[socket.socket] = set()
        self._thread = threading.Thread(target=self._accept, name="longwatch-simulator", daemon=True)
        self._thread.start()

    def _accept(self) -> None:
        while not self.closing.is_set():
            self.handle_request()

    def close(self) -> None:
        self.closing.set()
        # Connecting wakes the accepting thread at once; `serve_forever` would notice only at its next poll.
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", self.port), timeout=1).close()
        self._thread.join()
        self.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    server: Server

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            # Clients time out, are cancelled and are killed mid-request; tests do all three on purpose.
            with suppress(OSError, EOFError):
                while not self.server.closing.is_set() and self._exchange():
                    pass
        finally:
            self.server.connections.discard(self.connection)

    def _exchange(self) -> bool:
        """Answer one request, and say whether the connection stays open."""
        try:
            method, target, _ = self.rfile.readline().decode("latin-1").split()
            headers: dict[str, str] = {}
            while line := self.rfile.readline().decode("latin-1").strip():
                name, _, value = line.partition(":")
                name, value = name.lower(), value.strip()
                headers[name] = f"{headers[name]},{value}" if name in headers else value
            body = self._read_body(headers)
        except ValueError:
            return False
        response = self.server.answer(method, target, headers, body)
        return self._send(response) and headers.get("connection", "").lower() != "close"

    def _read_body(self, headers: dict[str, str]) -> bytes:
        if headers.get("transfer-encoding") != "chunked":
            return self._read(int(headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline().partition(b";")[0], 16):
            chunks.append(self._read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _read(self, size: int) -> bytes:
        data = self.rfile.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def _send(self, response: Response) -> bool:
        closing = self.server.closing
        if (response.silence_first and closing.wait(response.silence_first)) or response.status is None:
            return False
        lines = [f"HTTP/1.1 {response.status} Simulated", "transfer-encoding: chunked"]
        lines += [f"{name}: {value}" for name, value in response.headers.items()]
        pending = "\r\n".join([*lines, "", ""]).encode("latin-1")
        for step in response.steps:
            if isinstance(step, bytes):
                pending += b"%x\r\n%s\r\n" % (len(step), step) if step else b""
                continue
            self.connection.sendall(pending)
            pending = b""
            if closing.wait(step):
                return False
        self.connection.sendall(pending if response.hang_up else pending + b"0\r\n\r\n")
        return not response.hang_up
