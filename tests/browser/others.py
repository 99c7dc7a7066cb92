"""Debian's Firefox and WebKitGTK, which Playwright cannot drive. Each page asks its own server what to evaluate."""

import glob
import json
import os
import queue
import shutil
import signal
import subprocess
import threading
from contextlib import contextmanager, suppress
from http import HTTPStatus

from playwright.sync_api import Error

from gpuconv.runtime.browser.server import Handler, Server

NAMES = ("firefox", "webkit")
SECONDS = 600
LOOP = """(async () => {
    for (let body = ""; ; ) {
        const code = await (await fetch("/evaluate", { method: "POST", body })).text();
        const result = (async () => (0, eval)(code))().then((value) => ({ value }), (error) => ({ error: `${error}` }));
        body = code && JSON.stringify(await result);
    }
})();"""


@contextmanager
def started(name, url, home):
    """On a screen of its own. Its proxy serves nothing, so that its background requests stay on this machine."""
    programs = {
        "firefox": shutil.which("firefox-esr"),
        "webkit": min(glob.glob("/usr/lib/*/webkit2gtk-*/MiniBrowser"), default=None),
    }
    assert programs[name] and shutil.which("xvfb-run"), (
        "these tests need Debian's firefox-esr, webkit2gtk-driver and xvfb"
    )
    with Server({}) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        preferences = {
            "dom.webgpu.enabled": True,
            "gfx.webgpu.ignore-blocklist": True,
            "webgl.force-enabled": True,
            "network.proxy.type": 1,
            "network.proxy.no_proxies_on": Page.INSECURE_HOSTS["firefox"],
            "network.dns.localDomains": Page.INSECURE_HOSTS["firefox"],
            **{f"network.proxy.{kind}": "127.0.0.1" for kind in ("http", "ssl")},
            **{f"network.proxy.{kind}_port": proxy.server_port for kind in ("http", "ssl")},
            "dom.security.https_first": False,
            "termsofuse.bypassNotification": True,
            "datareporting.policy.dataSubmissionEnabled": False,
        }
        (home / "user.js").write_text("".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in preferences.items()))
        options = ["--no-remote", "--profile", home] if name == "firefox" else []
        words = ["xvfb-run", "--auto-servernum", programs[name], *options, url]
        with open(home / "log", "w") as log:
            environment = {**os.environ, "HOME": str(home), "TMPDIR": str(home)}
            process = subprocess.Popen(words, env=environment, stdout=log, stderr=log, start_new_session=True)
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGTERM)
            process.wait()
            proxy.shutdown()


class Page(Server):
    """As much of Playwright's page as the runtime's tests use."""

    # Names for the loopback address that the browser does not count as secure.
    INSECURE_HOSTS = {"firefox": "phone.test", "webkit": "[::ffff:127.0.0.1]"}  # noqa: RUF012

    def __init__(self, files, isolated=True, before=None):
        start = f"<!doctype html><script>{before or ''}</script><script>{LOOP}</script><body>".encode()
        super().__init__(
            {**files, "index.html": start + files.get("index.html", b"")}, isolated=isolated, handler=_Handler
        )
        self.requests, self.codes, self.results = [], queue.Queue(), queue.Queue()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def evaluate(self, expression, argument=None):
        self.codes.put(f"((f) => (typeof f === 'function' ? f({json.dumps(argument)}) : f))({expression})")
        result = self.results.get(timeout=SECONDS)
        if "error" in result:
            raise Error(result["error"])
        return result.get("value")

    def leave_for(self, page, url):
        self.codes.put(f"location.replace({json.dumps(url)})")
        page.evaluate("0")
        self.close()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(Handler):
    def do_GET(self):
        self.server.requests.append(self.path.rpartition("/")[2])
        super().do_GET()

    def do_POST(self):
        if body := self.rfile.read(int(self.headers.get("Content-Length", 0))):
            self.server.results.put(json.loads(body))
        code = ""
        with suppress(queue.Empty):
            code = self.server.codes.get(timeout=5)
        self.answer(HTTPStatus.OK, code.encode())
