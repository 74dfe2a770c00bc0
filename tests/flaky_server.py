"""An HTTP server on the loopback address that serves ranges of one file, and fails when told to.

It runs in a process of its own, because some of GDAL's calls hold the GIL while they wait for an answer.
"""

import json
import subprocess
import sys
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class FlakyServer:
    """The tests' side. `root` is the server's URL; any path below it gives the content."""

    def __init__(self, folder, port):
        self.folder, self.root = folder, f"http://127.0.0.1:{port}"

    def serve(self, content):
        """Start afresh, without faults."""
        (self.folder / "content").write_bytes(content)
        (self.folder / "requests").write_text("")
        self.fail(None)

    def fail(self, fault, *, every=1, phase=0, from_byte=0):
        """Answer some requests with `fault`: a status code, "cut" (half the body), or "hang up"."""
        (self.folder / "fault").write_text(json.dumps([fault, every, phase, from_byte]))

    def requests(self):
        """The path and the number of bytes of each request so far."""
        return [json.loads(line) for line in (self.folder / "requests").read_text().splitlines()]


@contextmanager
def flaky_server(folder):
    with subprocess.Popen([sys.executable, __file__], cwd=folder, stdout=subprocess.PIPE) as process:
        try:
            yield FlakyServer(folder, int(process.stdout.readline()))
        finally:
            process.kill()


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        content = Path("content").read_bytes()
        first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        first, last = int(first), min(int(last or len(content)), len(content) - 1)
        body = content[first : last + 1] if self.command == "GET" else b""
        with Path("requests").open("a+") as log:
            log.seek(0)
            number = len(log.readlines())
            print(json.dumps([self.path, len(body)]), file=log)

        fault, every, phase, from_byte = json.loads(Path("fault").read_text())
        if number % every != phase or first < from_byte:
            fault = None
        if isinstance(fault, int):
            self.send_error(fault, explain=self.path)
        elif fault != "hang up":
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(content)}")
            self.send_header("Content-Length", str(last + 1 - first))
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    def log_message(self, *arguments):
        """Say nothing: the paths hold signatures."""


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
