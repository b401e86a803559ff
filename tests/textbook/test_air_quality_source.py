"""Where the loader looks, and its download from a server on the loopback interface."""

import hashlib
import http.server
import io
import socket
import threading
import zipfile

import pytest

from gpbo.textbook import air_quality
from gpbo.textbook.air_quality import FILE_NAME, find_air_quality

CONTENT = b"made-up content"


def zipped(content, name=FILE_NAME):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


def put(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(CONTENT)
    return file


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.n_requests += 1
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Start in an empty folder with an empty cache, online, with the URL pointing here."""
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.body, server.n_requests = 200, zipped(CONTENT), 0
        monkeypatch.setattr(air_quality, "URL", f"http://127.0.0.1:{server.server_port}/a.zip")
        monkeypatch.setattr(air_quality, "SHA256", hashlib.sha256(CONTENT).hexdigest())
        monkeypatch.setattr(air_quality.pooch, "os_cache", lambda name: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("GPBO_OFFLINE")
        monkeypatch.delenv("GPBO_DATA", raising=False)
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_gpbo_data_comes_before_the_working_directory(server, tmp_path, monkeypatch):
    monkeypatch.setenv("GPBO_DATA", str(tmp_path / "shared"))
    local = put(tmp_path / "data" / "air_quality" / "airqualityuci.XLSX")
    assert find_air_quality().samefile(local)
    shared = put(tmp_path / "shared" / "air_quality" / FILE_NAME)
    assert find_air_quality() == shared
    assert find_air_quality(local.parent) == local
    assert server.n_requests == 0


def test_a_wrong_path_is_not_replaced_by_another_copy(server, tmp_path):
    put(tmp_path / "data" / "air_quality" / FILE_NAME)
    with pytest.raises(FileNotFoundError, match=r"typo\.csv is neither"):
        find_air_quality("typo.csv")
    assert server.n_requests == 0


def test_the_file_is_downloaded_once_and_then_works_offline(server, monkeypatch):
    file = find_air_quality()
    assert file.read_bytes() == CONTENT
    assert find_air_quality() == file
    monkeypatch.setenv("GPBO_OFFLINE", "1")
    assert find_air_quality() == file
    assert server.n_requests == 1


def test_a_damaged_cache_is_downloaded_again():
    find_air_quality().write_bytes(b"damaged")
    assert find_air_quality().read_bytes() == CONTENT


def test_offline_it_says_where_to_get_the_file_and_where_to_put_it(server, monkeypatch):
    monkeypatch.setenv("GPBO_OFFLINE", "1")
    with pytest.raises(FileNotFoundError, match=r"GPBO_OFFLINE.*\nGet http.*data.air_quality"):
        find_air_quality()
    assert server.n_requests == 0


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (200, zipped(b"other content"), "SHA256"),
        (200, zipped(CONTENT, "other.csv"), "no item named"),
        (200, b"<html>Sign in to this network</html>", "not a zip file"),
        (404, b"", "404"),
    ],
    ids=["checksum", "member", "portal", "gone"],
)
def test_a_bad_download_is_refused_and_not_kept(server, tmp_path, status, body, cause):
    server.status, server.body = status, body
    with pytest.raises(FileNotFoundError, match=cause):
        find_air_quality()
    assert not list((tmp_path / "cache").iterdir())


def test_a_server_that_never_answers_times_out(monkeypatch):
    monkeypatch.setattr(air_quality, "TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(air_quality, "URL", f"http://127.0.0.1:{silent.getsockname()[1]}/")
        with pytest.raises(FileNotFoundError, match="timed out"):
            find_air_quality()
