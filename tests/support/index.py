"""A package index on the loopback, with wheels that are built on the spot."""

import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Index:
    def __init__(self, folder):
        self.folder, self.asked = folder, []
        asked = self.asked

        class Handler(SimpleHTTPRequestHandler):
            def log_request(self, *_):
                asked.append(self.path)

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), lambda *given: Handler(*given, directory=folder))
        self.host = f"127.0.0.1:{self.server.server_port}"
        self.url = f"http://{self.host}/"

    def __enter__(self):
        self.folder.mkdir()
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()

    def add(self, name, source="", needs=()):
        (self.folder / name).mkdir()
        with zipfile.ZipFile(self.folder / name / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
            info, requires = f"{name}-1.0.dist-info", "".join(f"Requires-Dist: {need}\n" for need in needs)
            wheel.writestr(f"{name}.py", source)
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{requires}")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "".join(f"{path},,\n" for path in (*wheel.namelist(), f"{info}/RECORD")))
