"""`--adapter remote`: prints an address, and whichever browser opens it is the adapter."""

import datetime
import ipaddress
import os
import ssl
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from gpuconv.errors import DeviceError, UsageError
from gpuconv.runtime.browser.link import Link, LinkError
from gpuconv.runtime.browser.visitor import Visitor


@dataclass
class Invitation:
    """Where to listen, and for how many seconds. It is made when an adapter is first asked for."""

    host: str = "127.0.0.1"
    port: int = 0
    certificate: Path | None = None
    wait: float = 300
    is_repeated: bool = False  # once the page has gone. A command must not go on with another device
    _visitor: Visitor | None = None
    _failure: str | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def visitor(self) -> Visitor:
        with self._lock:
            if self._visitor and not self._visitor.link.failure:
                return self._visitor
            if (failure := self._visitor.link.failure if self._visitor else self._failure) and not self.is_repeated:
                raise LinkError(failure)
            self.close()
            try:
                self._visitor = self._invite()
            except DeviceError as error:
                self._failure = str(error)
                raise
            return self._visitor

    def _invite(self) -> Visitor:
        needs_tls = not _is_loopback(self.host)  # only a loopback address is a secure context without it
        if needs_tls and not all(map(find_spec, ["ifaddr", *([] if self.certificate else ["cryptography"])])):
            raise UsageError("--host needs the extra for it; run `pip install 'gpuconv[remote]'`")
        hosts = reachable_hosts(self.host)
        tls, fingerprint = (_load(self.certificate), "") if self.certificate else (None, "")
        if needs_tls and not tls:
            tls, fingerprint = self_signed(hosts)
        link = Link(self.host, self.port, tls)
        try:
            _announce(link, hosts, fingerprint)
            if not link.wait(self.wait):
                advice = "check that the device can reach this one" if needs_tls else "for another device, give --host"
                raise LinkError(f"no browser opened the address in {self.wait:g} s; {advice}, or give a longer --wait")
            visitor = Visitor(link, "remote")
        except BaseException:
            link.close()
            raise
        print(f"connected to {visitor.name} ({visitor.machine})", file=sys.stderr, flush=True)
        return visitor

    def close(self) -> None:
        if self._visitor:
            self._visitor.link.close()


_current = [Invitation(is_repeated=True)]


@contextmanager
def inviting(invitation: Invitation) -> Iterator[None]:
    """Within this, `remote` means the browser that takes up this invitation."""
    _current.append(invitation)
    try:
        yield
    finally:
        _current.pop().close()


def open_remote() -> Visitor:
    return _current[-1].visitor()


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


def reachable_hosts(host: str) -> list[str]:
    """A wildcard stands for this machine's addresses. A home network's comes first, and a container bridge's last."""
    if host not in ("", "0.0.0.0", "::"):
        return [host]
    import ifaddr

    given = (each.ip for adapter in ifaddr.get_adapters() for each in adapter.ips)
    addresses = (ipaddress.ip_address(ip if isinstance(ip, str) else ip[0]) for ip in given)
    found = [
        str(ip) for ip in addresses if (ip.version == 6) == (host == "::") and not (ip.is_loopback or ip.is_link_local)
    ]
    if not found:
        raise UsageError("this machine is on no network; connect it, or drop --host and use `adb reverse`")
    return sorted(found, key=lambda ip: (not ip.startswith("192.168."), ip.startswith("172.")))


def _load(path: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(path, password="")
    except OSError as error:
        reason = "it must be PEM, with the key too, unencrypted" if isinstance(error, ssl.SSLError) else error.strerror
        raise UsageError(f"cannot use the certificate {path}: {reason}") from None
    return context


def self_signed(hosts: list[str]) -> tuple[ssl.SSLContext, str]:
    """A certificate for this one command, and its SHA-256 fingerprint."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    def alternative(host: str) -> x509.GeneralName:
        with suppress(ValueError):
            return x509.IPAddress(ipaddress.ip_address(host))
        return x509.DNSName(host.encode("ascii", "replace").decode())

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=gpuconv")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + 7 * day)
        .add_extension(x509.SubjectAlternativeName(map(alternative, hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([x509.OID_SERVER_AUTH]), critical=False)  # which Apple requires
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    with tempfile.TemporaryDirectory() as folder:  # ssl reads only files
        (path := Path(folder, "certificate.pem")).write_bytes(secret + certificate.public_bytes(pem))
        return _load(path), certificate.fingerprint(hashes.SHA256()).hex(":").upper()


def _announce(link: Link, hosts: list[str], fingerprint: str) -> None:
    first, *others = map(link.address, hosts)
    lines = [*_qr_code(first), f"open this in the browser that is to be the adapter: {first}"]
    lines += (f"or, on another of this machine's networks: {address}" for address in others)
    if fingerprint:
        lines += ["it will warn of the certificate; go on if its SHA-256 fingerprint is", fingerprint]
    elif _is_loopback(hosts[0]):
        forward = f"adb reverse tcp:{link.server_port} tcp:{link.server_port}"
        lines.append(f"for a phone, first run `{forward}`, or start again with --host 0.0.0.0")
    print("\n".join(lines), file=sys.stderr, flush=True)


def _qr_code(text: str) -> list[str]:
    """Two rows to a line. Blocks are the light squares, and on a terminal they are made so whatever its theme."""
    import segno

    rows = [list(row) for row in segno.make_qr(text).matrix_iter(border=2)]
    pairs = zip(rows[::2], [*rows[1::2], [0] * len(rows)])
    lines = ["".join("█▀▄ "[2 * bool(top) + bool(bottom)] for top, bottom in zip(*pair)) for pair in pairs]
    try:
        "█▀▄".encode(sys.stderr.encoding or "utf-8")
    except UnicodeError:
        lines = ["".join("  " if dark else "##" for dark in row) for row in rows]
    has_colour = sys.stderr.isatty() and (sys.platform != "win32" or "WT_SESSION" in os.environ)
    return [f"\x1b[97;40m{line}\x1b[0m" for line in lines] if has_colour else lines
