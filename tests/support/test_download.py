import http.server
import os
import threading
import warnings

import pytest

from froog.support import cache
from froog.support.download import download
from froog.utils import fetch

BODY = bytes(range(256)) * 2000


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        name = self.path[1:]
        if name == "silent":
            self.server.finished.wait(5)
            return
        self.send_response({"moved": 302, "loop": 302, "absent": 404, "broken": 500}.get(name, 200))
        self.send_header("Location", "/loop" if name == "loop" else "/file")
        if name == "cut-chunks":
            self.send_header("Transfer-Encoding", "chunked")
        elif name != "no-length":
            self.send_header("Content-Length", str(len(BODY) + (name == "cut")))
        self.end_headers()
        self.wfile.write(b"ff\r\nabc" if name == "cut-chunks" else BODY)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("FROOG_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.finished = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *_: None  # clients hang up on purpose
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.finished.set()
        server.shutdown()


@pytest.mark.parametrize("name", ["file", "moved", "no-length", "a frög.png?size=2", "../.."])
def test_fetch_downloads_once(server, name):
    path = fetch(f"{server.url}/{name}")
    assert path.read_bytes() == BODY and list(cache.folder("downloads").iterdir()) == [path]
    server.seen.clear()
    assert fetch(f"{server.url}/{name}") == path and not server.seen


@pytest.mark.parametrize(
    "name, cause",
    [
        ("cut", "was cut"),
        ("cut-chunks", "Incomplete"),
        ("absent", "404"),
        ("broken", "500"),
        ("loop", "loop"),
    ],
)
def test_a_failed_download_leaves_nothing(server, name, cause):
    with pytest.raises(OSError, match=f"{server.url}/{name}: .*{cause}"):
        fetch(f"{server.url}/{name}")
    assert not list(cache.folder("downloads").iterdir())


def test_a_silent_server_times_out(server):
    with pytest.raises(OSError, match="timed out"):
        download(f"{server.url}/silent", timeout=0.1)


def test_a_local_path_passes_through(tmp_path):
    assert fetch(str(tmp_path / "a.png")) == fetch(tmp_path / "a.png") == tmp_path / "a.png"


def test_the_cache_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("FROOG_CACHE", str(tmp_path / "new"))
    path = cache.folder("kernels")
    assert path == tmp_path / "new" / "kernels"
    assert path.stat().st_mode & 0o777 == path.parent.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("fault", ["open to all", "a file", "another user's"])
def test_an_unfit_cache_is_replaced_after_one_warning(tmp_path, monkeypatch, fault):
    root = tmp_path / "cache"
    root.touch() if fault == "a file" else root.mkdir()
    if fault == "open to all":
        root.chmod(0o777)
    if fault == "another user's":
        monkeypatch.setattr(os, "geteuid", lambda: root.stat().st_uid + 1)
    monkeypatch.setenv("FROOG_CACHE", str(root))
    monkeypatch.setattr(cache, "_stand_in", None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        first, second = cache.folder("kernels"), cache.folder("kernels")
    assert len(caught) == 1 and "FROOG_CACHE" in str(caught[0].message)
    assert first == second and root not in first.parents and first.parent.stat().st_mode & 0o777 == 0o700
