"""Calls functions in a page, in any browser that opens an address.

The page posts the result of each call, and the answer to that post is the next call. Nothing that it sends is trusted.
"""

import hmac
import json
import secrets
import select
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gpuconv.bundle.disk import Bytes
from gpuconv.errors import DeviceError
from gpuconv.runtime.browser.replies import as_text
from gpuconv.runtime.browser.server import Handler, Server

SILENCE = 60  # seconds without a sign of life, after which the page is taken to be gone
_HOLD = 2  # seconds for which a request that has no answer yet is kept
_SMALL = 1 << 16  # bytes of a reply, unless the caller expects more


class LinkError(DeviceError):
    """The page never came, has gone, or has sent what no page of ours would."""


class PageError(DeviceError):
    """What a function threw."""


@dataclass
class _Call:
    number: int
    request: bytes
    limit: int
    is_sent: bool = False
    reply: tuple[bool, bytes] | None = None  # whether it threw, and the result or the message


class Link(Server):
    """`files` are served under a random token, to the first browser that has it, until `close`."""

    def __init__(
        self, host: str = "127.0.0.1", port: int = 0, tls: ssl.SSLContext | None = None, files: Mapping[str, Bytes] = {}
    ) -> None:
        here = Path(__file__).parent
        own = {path.name: path for path in [here / "link.js", here / "harness.js", *here.parent.glob("js/*.js")]}
        own["index.html"] = here / "link.html"
        self.served: dict[str, Bytes] = {**{name: path.read_bytes() for name, path in own.items()}, **files}
        super().__init__(self.served, host, port, handler=_LinkHandler)
        if tls:  # each handshake is left to its own thread, so that a stalled one holds up no other
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.token, self.scheme = secrets.token_urlsafe(16), "https" if tls else "http"
        self.url = self.address(host)
        self.failure: str | None = None
        self._visitor: str | None = None
        self._call, self._heard = _Call(0, b"", 0, is_sent=True), 0.0
        self._changed, self.turn = threading.Condition(), threading.RLock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def address(self, host: str) -> str:
        return f"{self.scheme}://{f'[{host}]' if ':' in host else host}:{self.server_port}/{self.token}/"

    def wait(self, seconds: float) -> bool:
        """Whether a page has come."""
        with self._changed:
            return self._changed.wait_for(lambda: self._visitor is not None, seconds)

    def call(self, name: str, *arguments: Any, module: str = "harness.js", limit: int = _SMALL) -> Any:
        """What the function returns, which may be anything that JSON can hold."""
        reply = self.call_for_bytes(name, *arguments, module=module, limit=limit)
        try:
            return json.loads(reply)
        except (ValueError, RecursionError):
            raise LinkError("the browser's reply is not JSON; open the address in another one") from None

    def call_for_bytes(self, name: str, *arguments: Any, module: str = "harness.js", limit: int = _SMALL) -> bytes:
        """For a function that returns a Blob."""
        with self.turn, self._changed:
            number = self._call.number + 1
            request = json.dumps({"number": number, "module": module, "name": name, "arguments": arguments})
            call = self._call = _Call(number, request.encode(), limit)
            self._changed.notify_all()
            try:
                while not call.reply and not self.failure:
                    if time.monotonic() - self._heard > SILENCE:
                        self.fail(f"the page has been silent for {SILENCE} s; keep it open, with the screen on")
                    else:
                        self._changed.wait(1)
            except BaseException:
                self.fail("a call to the browser was interrupted; open a new session")
                raise
        if not call.reply:
            raise LinkError(self.failure)
        threw, data = call.reply
        if threw:
            raise PageError(as_text(data.decode(errors="replace"), 600).removeprefix("gpuconv: "))
        return data

    @contextmanager
    def serving(self, files: Mapping[str, Bytes]) -> Iterator[None]:
        self.served.update(files)
        try:
            yield
        finally:
            for name in files:
                self.served.pop(name, None)

    def fail(self, reason: str) -> None:
        with self._changed:
            self.failure = self.failure or reason
            self._changed.notify_all()

    def close(self) -> None:
        self.fail("the link to the browser is closed")
        self.shutdown()
        self.server_close()

    def admit(self, visitor: str) -> bool:
        """Whether this is the first page, which may be coming now."""
        with self._changed:
            if hmac.compare_digest((self._visitor or visitor).encode(), visitor.encode()):
                self._visitor, self._heard = visitor, time.monotonic()
                self._changed.notify_all()
            return self._visitor == visitor

    def limit_for(self, number: str, threw: bool) -> int | None:
        """None if no one waits for that reply."""
        call = self._call
        return None if number != str(call.number) else _SMALL if threw else call.limit

    def exchange(self, number: str, threw: bool, data: bytes) -> bytes | None:
        """Take a reply, and give the next call, or None if there is none yet."""
        with self._changed:
            if number == str(self._call.number):
                self._call.reply = threw, data
                self._changed.notify_all()
            if not self._changed.wait_for(lambda: self.failure or not self._call.is_sent, _HOLD) or self.failure:
                return None
            self._call.is_sent = True
            return self._call.request


class _LinkHandler(Handler):
    server: Link
    timeout = SILENCE

    def file_name(self) -> str | None:
        _, _, rest = urlsplit(self.path).path.partition("/")
        token, slash, name = rest.partition("/")
        return (
            (name or "index.html")
            if slash and hmac.compare_digest(token.encode(), self.server.token.encode())
            else None
        )

    def do_POST(self) -> None:
        link, visitor, length = self.server, self.headers["Visitor"], self.headers.get("Content-Length", "")
        name, number, threw = self.file_name(), self.headers.get("Call", ""), "Threw" in self.headers
        self.close_connection = True  # unless its body is read
        if name not in ("next", "alive") or not visitor or not (length.isdecimal() and len(length) < 20):
            return self.answer(HTTPStatus.NOT_FOUND)
        if not link.admit(visitor):
            return self.answer(HTTPStatus.CONFLICT)
        limit = link.limit_for(number, threw)
        if limit is not None and int(length) > limit:
            link.fail(f"the browser sent {int(length):,} bytes, where at most {limit:,} were due")
            return self.answer(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        if limit is None and int(length):
            return self.answer(HTTPStatus.NO_CONTENT)
        if len(data := self.rfile.read(int(length))) < int(length):
            return None
        self.close_connection = False
        request = link.exchange(number, threw, data) if name == "next" else None
        # A browser sends nothing while it waits for an answer, so what can be read is the end of the connection.
        if name == "alive" and select.select([self.connection], [], [], _HOLD)[0]:
            link.fail("the page went away; keep it open until the command ends. If it crashed, try smaller sizes")
        status = HTTPStatus.GONE if link.failure else HTTPStatus.OK if request else HTTPStatus.NO_CONTENT
        return self.answer(status, request or b"")
