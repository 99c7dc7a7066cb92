"""Runs a script in a page of Chromium."""

import threading
from http.server import ThreadingHTTPServer

from gpuconv.runtime.browser.chromium import open_chromium
from gpuconv.runtime.browser.server import Server


def exports_of(script, files):
    """What the script exports, as a module that is served beside these files."""
    chromium = open_chromium(False)

    def visit():
        with chromium.browser.new_page() as page:
            page.goto(server.url)
            return page.evaluate("import('./script.js').then((module) => ({ ...module }))")

    with Server({**files, "index.html": b"<!doctype html>", "script.js": script.encode()}) as server:
        threading.Thread(target=ThreadingHTTPServer.serve_forever, args=(server, 0.02), daemon=True).start()
        try:
            return chromium.call(visit)
        finally:
            server.shutdown()
