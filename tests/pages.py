"""Runs a script in a page of Chromium."""

import uuid

from gpuconv.runtime.browser.chromium import open_chromium

VISIT = b"""export async function visit() {
    const frame = Object.assign(document.createElement("iframe"), { src: new URL("page.html", import.meta.url) });
    await new Promise((onload) => document.body.append(Object.assign(frame, { onload })));
    try {
        return { ...(await frame.contentWindow.eval(`import("${new URL("script.js", import.meta.url)}")`)) };
    } finally {
        frame.remove();
    }
}"""


def exports_of(script, files):
    """What the script exports, as a module that is served beside these files."""
    link, folder = open_chromium(False).link, uuid.uuid4()
    files = {**files, "page.html": b"<!doctype html>", "script.js": script.encode(), "visit.js": VISIT}
    with link.serving({f"{folder}/{name}": data for name, data in files.items()}):
        return link.call("visit", module=f"{folder}/visit.js", limit=1 << 26)
