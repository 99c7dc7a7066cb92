"""A stand-in for Hugging Face on the loopback address, with one repository, which the real client talks to."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

NAME, COMMIT = "someone/tuned-v1.5", "c0ffee" * 6 + "abcd"


class Hub(ThreadingHTTPServer):
    """`downloads` lists the files that were asked for. Those in `cut` end early."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.downloads, self.cut, self.is_gated = folder, [], set(), False
        self.url = f"http://127.0.0.1:{self.server_port}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        paths = (file for file in hub.folder.rglob("*") if file.is_file())
        files = {file.relative_to(hub.folder).as_posix(): file.read_bytes() for file in paths}
        before, found, rest = path.partition(f"/{NAME}")
        action, revision, name = [*rest[1:].split("/", 2), "main", ""][:3]
        if not found:
            self.answer(401, {"X-Error-Code": "RepoNotFound"})
        elif revision not in ("main", "v2", COMMIT):
            self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        elif action == "tree":
            tree = [{"type": "file", "path": x, "size": len(data), "oid": digest(data)} for x, data in files.items()]
            self.answer(200, {}, json.dumps(tree).encode())
        elif before:
            self.answer(200, {}, json.dumps({"id": NAME, "sha": COMMIT}).encode())
        elif hub.is_gated:
            self.answer(403, {"X-Error-Code": "GatedRepo"})
        else:
            hub.downloads += [name] * (self.command == "GET")
            self.answer(200, {"X-Repo-Commit": COMMIT, "ETag": digest(files[name])}, files[name], name in hub.cut)

    do_HEAD = do_GET

    def answer(self, status, headers, body=b"", is_cut=False):
        self.send_response(status)
        for key, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" or is_cut else body)

    def log_message(self, *_):
        pass


def digest(data):
    return hashlib.sha1(data).hexdigest()
