"""Proxies on loopback that inject faults and latency in front of a server.

Run as a program with a server's port and a latency in seconds, this prints the port of its proxy.
"""

import re
import socket
import sys
import threading
import time
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

LOOPBACK = "127.0.0.1"


class Message:
    """An HTTP message with `head`, which lacks the final empty line, and `body`."""

    def __init__(self, head, body=b""):
        self.head, self.body = head, body
        self.method, self.target = head.split()[:2]

    def get_header(self, name):
        """Return the value of the header `name`, or None."""
        match = re.search(rf"(?im)^{name}: *(.*)\r$", self.head)
        return match and match[1]

    def encode(self):
        """Return the message as it is sent."""
        return self.head.encode("latin-1") + b"\r\n" + self.body


def make_response(status, body):
    """Return a response with `status` and the text `body`."""
    return Message(f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n", body.encode())


def make_error_response(status, code):
    """Return an S3 error response with `status` and `code`."""
    return make_response(status, f"<Error><Code>{code}</Code><Message>fault</Message></Error>")


class Proxy(ThreadingTCPServer):
    """Forwards the connections to its `port` to `server_port`, through `handler_class`."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, server_port, handler_class):
        super().__init__((LOOPBACK, 0), handler_class)
        self.server_port, self.port = server_port, self.server_address[1]
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def connect_upstream(self):
        """Return a new connection to the server."""
        upstream = socket.create_connection((LOOPBACK, self.server_port))
        upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return upstream

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class HttpProxy(Proxy):
    """An HTTP proxy for `server_port` that delays each request by `latency` seconds.

    `requests` records them. The connection closes after a response that is None or truncated.
    """

    def __init__(self, server_port, latency=0):
        self.latency, self.requests, self.faults = latency, [], []
        self._lock = threading.Lock()
        super().__init__(server_port, _HttpHandler)

    def inject(self, is_match, respond, max_count=1):
        """Answer `max_count` requests that satisfy `is_match` with `respond(request, forward)`."""
        self.faults.append([is_match, respond, max_count])

    def get_response(self, request, forward):
        """Return the response to `request`. Calling `forward` sends it to the server."""
        time.sleep(self.latency)
        with self._lock:
            self.requests.append(request)
            fault = next((each for each in self.faults if each[2] and each[0](request)), None)
            if fault:
                fault[2] -= 1
        return fault[1](request, forward) if fault else forward()


class _HttpHandler(StreamRequestHandler):
    """Serves one connection of an `HttpProxy`."""

    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError), self.server.connect_upstream() as self.upstream:
            self.reader = self.upstream.makefile("rb")
            while head := _read_head(self.rfile):
                self.message = Message(head)
                if self.message.get_header("Expect"):
                    self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                self.message.body = _read_body(self.rfile, self.message)
                response = self.server.get_response(self.message, self.forward_request)
                if response is None:
                    return
                self.wfile.write(response.encode())
                length = int(response.get_header("Content-Length") or 0)
                if self.message.method != "HEAD" and len(response.body) < length:
                    return

    def forward_request(self):
        """Send the current request to the server, and return its response."""
        self.upstream.sendall(self.message.encode())
        while (head := _read_head(self.reader)).startswith("HTTP/1.1 100"):
            pass
        if not head:
            raise ConnectionResetError
        response = Message(head)
        if self.message.method != "HEAD":
            response.body = _read_body(self.reader, response)
        return response


def _read_head(reader):
    """Return the start line and headers of the next message in `reader`, or "" at its end."""
    lines = []
    while (line := reader.readline()).strip():
        lines.append(line)
    return b"".join(lines).decode("latin-1")


def _read_body(reader, message):
    """Return the body of `message` from `reader`, with its transfer encoding."""
    if not message.get_header("Transfer-Encoding"):
        return reader.read(int(message.get_header("Content-Length") or 0))
    chunks, size = [], None
    while size != 0:
        line = reader.readline()
        size = int(line, 16)
        chunks += [line, reader.read(size + 2)]
    return b"".join(chunks)


class TcpProxy(Proxy):
    """A proxy for `server_port` that disconnects once the client has sent `remaining_bytes`."""

    def __init__(self, server_port):
        self.remaining_bytes = float("inf")
        super().__init__(server_port, _TcpHandler)


class _TcpHandler(StreamRequestHandler):
    """Serves one connection of a `TcpProxy`."""

    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError), self.server.connect_upstream() as upstream:
            threading.Thread(target=self.copy_responses, args=[upstream], daemon=True).start()
            while (data := self.request.recv(65536)) and len(data) < self.server.remaining_bytes:
                self.server.remaining_bytes -= len(data)
                upstream.sendall(data)
            upstream.shutdown(socket.SHUT_RDWR)

    def copy_responses(self, upstream):
        """Send the client what `upstream` sends."""
        with suppress(OSError):
            while data := upstream.recv(65536):
                self.request.sendall(data)


if __name__ == "__main__":
    with HttpProxy(int(sys.argv[1]), float(sys.argv[2])) as proxy:
        print(proxy.port, flush=True)
        sys.stdin.read()
