"""The far end of a notification, on loopback."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver:
    def __init__(self):
        self.bodies, self.attempts, self.status = [], 0, 200
        self.paths, self.reply = [], b"ok"
        self.answers = threading.Event()
        self.answers.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), receiver.status
                receiver.attempts += 1
                receiver.answers.wait()
                if status == 200:
                    receiver.paths.append(self.path)
                    receiver.bodies.append(body)
                with suppress(ConnectionError):
                    self.send_response(status)
                    self.end_headers()
                    self.wfile.write(receiver.reply)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.http_url = f"http://127.0.0.1:{self._server.server_port}/hook"
        self.url = self.http_url.replace("http", "json")

    @property
    def titles(self):
        return [body["title"] for body in self.bodies]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answers.set()
        self._server.shutdown()
        self._server.server_close()
