import pytest

from support.index import Index

OWN_SERVER = """
import http.server, threading, urllib.request
own = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=own.handle_request).start()
print("status", urllib.request.urlopen(f"http://localhost:{own.server_port}").status)
"""


@pytest.mark.parametrize("sandbox", ["bubblewrap"])
def test_pip_installs_from_the_allowed_index_alone(user, tmp_path, sandbox):
    with Index(tmp_path / "allowed") as allowed, Index(tmp_path / "other") as other:
        allowed.add("tiny", "print('tiny is here')")
        pip = f"python -m pip install -q --disable-pip-version-check --no-cache-dir -i {allowed.url} tiny"
        fetch = f"import urllib.request; urllib.request.urlopen('{other.url}')"
        direct, proxied, own, unreachable, refused = user.cells(
            f"!{pip} -t one && python one/tiny.py",
            f"!no_proxy= NO_PROXY= {pip} -t two && python two/tiny.py",
            OWN_SERVER,
            fetch,
            f"import os; del os.environ['no_proxy'], os.environ['NO_PROXY']; {fetch}",
            flags=["--allow-host", allowed.host, "--sandbox", sandbox],
        )
    assert "tiny is here" in direct and "tiny is here" in proxied and "status 200" in own
    assert "--allow-host localhost:PORT" in unreachable
    assert "403" in refused and refused.endswith(f"--allow-host {other.host} would allow it.]")
    assert other.asked == []


def test_a_bad_host_spends_nothing(user):
    error = user("run", "go", "--allow-host", "https://a.test/simple", code=2).stderr
    assert "NAME:PORT" in error and len(error.splitlines()) == 1
    assert user.api.requests == [] and user.rows("ls") == []
