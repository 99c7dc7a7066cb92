"""Serves a set of files from memory, so that no request can ever reach the disk."""

import socket
import socketserver
import sys
from collections.abc import Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from gpuconv.bundle import Bundle
from gpuconv.bundle.disk import Bytes
from gpuconv.errors import UsageError

_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".json": "application/json",
    ".wasm": "application/wasm",
}
# These let a page share memory between threads, and make its clock finer.
_ISOLATION = {"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp"}


def site(bundle: Bundle) -> dict[str, Bytes]:
    """The bundle's files, and the page that runs and times it."""
    page = {name: Path(__file__).with_name(name).read_bytes() for name in ("index.html", "page.js")}
    return {**bundle.files(), **page}


class Server(ThreadingHTTPServer):
    """`files` maps paths, without the first slash, to their bytes. Port 0 takes any free one."""

    def __init__(
        self,
        files: Mapping[str, Bytes],
        host: str = "127.0.0.1",
        port: int = 0,
        *,
        isolated: bool = True,
        handler: "type[Handler] | None" = None,
    ) -> None:
        self.files, self.isolated = files, isolated
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.allow_reuse_address = sys.platform != "win32"  # there it would share a port that is in use
        try:
            super().__init__((host, port), handler or Handler)
        except OSError as error:
            raise UsageError(
                f"cannot listen on {host}, port {port}: {error.strerror}; choose another --port or --host"
            ) from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_port}/"

    def server_bind(self) -> None:
        """Without looking up the host's name, which can take seconds on macOS."""
        socketserver.TCPServer.server_bind(self)
        self.server_port = self.server_address[1]

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A visitor who leaves in the middle of a download is no fault."""


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        name = self.file_name() or ""
        data = self.server.files.get(name)
        self.answer(HTTPStatus.NOT_FOUND if data is None else HTTPStatus.OK, data or b"", name)

    do_HEAD = do_GET

    def file_name(self) -> str | None:
        return urlsplit(self.path).path.removeprefix("/") or "index.html"

    def answer(self, status: HTTPStatus, data: Bytes = b"", name: str = "") -> None:
        self.send_response(status)
        headers = {
            "Content-Type": _TYPES.get(PurePosixPath(name).suffix, "application/octet-stream"),
            "Content-Length": str(len(data)),
            "Cache-Control": "no-store",
            **(_ISOLATION if self.server.isolated else {}),
        }
        for key, value in headers.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def log_message(self, format: str, *args: Any) -> None:
        """Stay quiet."""
