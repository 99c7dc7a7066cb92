import io
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from gpuconv.batch import reports
from gpuconv.batch.gates import judge
from gpuconv.batch.summary import show_batch
from tests.profile.helpers import HOSTILE, HOSTILE_SHOWN, open_page, timings


def record(name, status, **fields):
    empty = dict.fromkeys(["error", "verify", "profile", "memory_bytes", "download_bytes"])
    job = {"name": name, "folder": f"jobs/{status}", "status": status, "seconds": 1.5, **empty, **fields}
    return {**job, "gates": judge(job, {"max_latency_ms": 20}, None)}


@pytest.fixture
def report():
    mismatch = {
        "error": None,
        "tolerance": 1e-4,
        "passed": False,
        "reference": {"name": "onnxruntime"},
        "finding": {"kind": "fault", "node": "<b>conv</b>"},
        "keep_fp32": None,
    }
    jobs = [
        record("a-model-with-quite-a-long-name (fp16, webgpu)", "passed", profile=timings(), memory_bytes=123 << 20),
        record("wrong", "failed", verify=mismatch),
        record(HOSTILE, "error", error={"stage": "convert", "message": f"node {HOSTILE}\n# is bad"}),
    ]
    return reports.make_report(jobs, [job["name"] for job in jobs], None)


def test_junit_has_a_case_for_each_job(report):
    suite = ElementTree.fromstring(reports.junit(report).encode()).find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    passed, failed, broken = suite
    assert [child.tag for child in passed] == ["system-out"]
    assert "a fault in a kernel, at node '<b>conv</b>'" in failed.find("failure").get("message")
    assert broken.get("name") == HOSTILE_SHOWN and HOSTILE_SHOWN in broken.find("error").text


def test_markdown_keeps_names_as_text(report):
    page = ElementTree.fromstring(f"<p>{MarkdownIt('commonmark').enable('table').render(reports.markdown(report))}</p>")
    rows = [["".join(cell.itertext()) for cell in row] for row in page.find("table/tbody")]
    assert [row[:3] for row in rows[1:]] == [["wrong", "failed", "infinite"], [HOSTILE_SHOWN, "error", "-"]]
    assert not {element.tag for element in page.iter()} & {"script", "b", "em", "h1", "a"}


def test_the_terminal_keeps_names_as_text_within_80_columns(report):
    narrow, wide = (Console(file=io.StringIO(), width=width, markup=False) for width in (80, 200))
    show_batch(report, narrow)
    show_batch(report, wide)
    assert "123.0 MiB" in narrow.file.getvalue() and "…" not in narrow.file.getvalue()
    assert wide.file.getvalue().count(HOSTILE_SHOWN) == 3


def test_the_index_links_to_each_profile_and_keeps_names_as_text(report, tmp_path):
    (tmp_path / "jobs" / "passed").mkdir(parents=True)
    (tmp_path / "jobs" / "passed" / "profile.html").write_text("<title>the profile</title>")
    (tmp_path / "index.html").write_text(reports.index(report, tmp_path))
    with open_page(tmp_path / "index.html") as (page, events):
        assert page.locator("h2").last.inner_text() == HOSTILE_SHOWN and page.locator("script, b").count() == 0
        assert "1 of 3 jobs passed" in page.inner_text("body") and len(events) == 1
        page.get_by_role("link").click()
        assert page.title() == "the profile"
