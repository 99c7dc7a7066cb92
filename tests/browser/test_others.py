"""The tests of the JS runtime again, in Firefox and in WebKitGTK, on each target that they offer."""

import inspect
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.browser import others, test_control, test_pictures, test_remote, test_runtime
from tests.browser.test_remote import start  # noqa: F401
from tests.browser.test_runtime import bundle  # noqa: F401

pytestmark = pytest.mark.sweep

ONLY_IN_CHROMIUM = {
    "test_a_thousand_runs_leave_memory_flat",  # it needs gc() and performance.memory
    "test_the_page_of_serve_times_every_target",  # these two need Playwright's locators
    "test_the_page_of_serve_picks_sizes_that_agree",
}
WITHOUT_WEBGPU = {"webkit"}
OF_WEBGPU = {"test_uses_the_pages_device_and_buffers", "test_textures_and_canvases_of_webgpu"}

for module in test_runtime, test_control, test_pictures:
    for name, test in vars(module).items():
        if name.startswith("test_") and "visit" in inspect.signature(test).parameters and name not in ONLY_IN_CHROMIUM:
            globals()[name] = test
del test


@pytest.fixture(scope="module", params=others.NAMES)
def other(request, tmp_path_factory):
    browser = SimpleNamespace(name=request.param, page=others.Page({}))
    with others.started(browser.name, browser.page.url, tmp_path_factory.mktemp(browser.name)):
        has_webgpu = browser.page.evaluate("async () => !!(await navigator.gpu?.requestAdapter())")
        assert has_webgpu == (browser.name not in WITHOUT_WEBGPU)
        yield browser
    browser.page.close()


@pytest.fixture
def visit(other, request):
    target = request.node.callspec.params.get("target")
    if (target == "webgpu" or request.node.originalname in OF_WEBGPU) and other.name in WITHOUT_WEBGPU:
        pytest.skip("WebKitGTK is built without WebGPU")
    if (other.name, request.node.originalname, target) == ("webkit", "test_works_in_a_worker", "webgl"):
        pytest.skip("WebKitGTK has no WebGL in an OffscreenCanvas")

    def visit(files, *, isolated=True, secure=True, before=None):
        last, other.page = other.page, others.Page(files, isolated, before)
        host = "127.0.0.1" if secure else others.Page.INSECURE_HOSTS[other.name]
        last.leave_for(other.page, other.page.url.replace("127.0.0.1", host))
        return other.page

    return visit


@pytest.mark.parametrize(("name", "target"), [("firefox", "webgpu"), ("firefox", "wasm"), ("webkit", "webgl")])
def test_it_can_be_the_remote_adapter(start, name, target, tmp_path):  # noqa: F811
    profile = ["profile", "--json=p.json", *test_remote.QUICK]
    url, status = start(*test_remote.RUN, f"--target={target}", "verify", *profile)
    with others.started(name, url, tmp_path):
        assert status.result(others.SECONDS) == 0
    report = json.loads(Path("p.json").read_text())
    assert report["adapter"]["name"].lower().startswith(name) and report["target"] == target
    assert (report["kernel_timer"] == "timestamp queries") == (target == "webgpu")
