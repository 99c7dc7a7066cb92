import threading
from contextlib import ExitStack

import pytest

from gpuconv.runtime.browser.chromium import launch
from gpuconv.runtime.browser.server import Server

# A name for the loopback address that browsers do not count as secure.
INSECURE_HOST = "phone.test"
# The runtime treats a GPU in software apart, and these tests are of what it does with a real one.
AS_HARDWARE = """globalThis.GPUAdapterInfo && delete GPUAdapterInfo.prototype.isFallbackAdapter;
    const { getParameter } = WebGL2RenderingContext.prototype;
    WebGL2RenderingContext.prototype.getParameter = function (name) {
        const value = getParameter.call(this, name);
        return typeof value === "string" ? "a GPU" : value;
    };"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    flags = (
        f"--host-resolver-rules=MAP {INSECURE_HOST} 127.0.0.1",
        "--js-flags=--expose-gc",
        "--enable-precise-memory-info",
    )
    with sync_playwright() as playwright:
        yield launch(playwright, has_gpu=False, flags=flags)


@pytest.fixture
def visit(browser):
    """Serves files, and opens a page beside them. `page.requests` lists the paths that it has asked for."""
    with ExitStack() as stack:

        def visit(files, *, isolated=True, secure=True, before=None):
            server = stack.enter_context(Server({"index.html": b"<!doctype html>", **files}, isolated=isolated))
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            stack.callback(server.shutdown)
            page = stack.enter_context(browser.new_context()).new_page()
            page.requests, page.files = [], server.files
            page.on("request", lambda request: page.requests.append(request.url.rpartition("/")[2]))
            if before:
                page.add_init_script(before)
            page.goto(server.url if secure else server.url.replace("127.0.0.1", INSECURE_HOST))
            return page

        yield visit
