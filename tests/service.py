"""A small service on loopback, whose replies and faults a test chooses."""

import io
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import torch
from PIL import Image


def decoded(content):
    return torch.tensor(np.array(Image.open(io.BytesIO(content)))).permute(2, 0, 1)[None] / 255


class Service(ThreadingHTTPServer):
    """`answer` takes a request's body. `fault` takes its number, and may return a status, headers and a body."""

    request_queue_size = 64

    def __init__(self, answer, fault=lambda number: None, latency=0.0, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.answer, self.fault, self.latency = answer, fault, latency
        self.url = f"http://127.0.0.1:{self.server_port}/predict"
        self.requests, self.lock = [], threading.Lock()  # each one's start and headers

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client may hang up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        with server.lock:
            server.requests.append((time.monotonic(), self.headers))
            number = len(server.requests)
        due = time.monotonic() + server.latency
        status, headers, reply = server.fault(number) or (200, {}, server.answer(body))
        time.sleep(max(0, due - time.monotonic()))
        content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
