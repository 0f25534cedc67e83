"""A loopback proxy that makes an S3 server slow and unreliable."""

import random
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"


class FaultyProxy(ThreadingHTTPServer):
    """Each request waits `delay` seconds. A share `faults` of them gets a 503, or is cut before or during its answer."""

    def __init__(self, upstream, delay=0.02, faults=0.0, region=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.delay, self.faults, self.region = upstream.removeprefix("http://"), delay, faults, region
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.random, self.injected, self.requests = random.Random(0), Counter(), []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def forward(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append((self.command, self.path, self.headers.get("Authorization", "")))
        time.sleep(proxy.delay)
        fault = proxy.random.choice(("503", "cut", "cut midway")) if proxy.random.random() < proxy.faults else None
        proxy.injected.update([fault] if fault else [])
        if fault == "503":
            return self.answer(503, {"Content-Length": len(SLOW_DOWN)}, SLOW_DOWN)
        with closing(HTTPConnection(proxy.upstream)) as upstream:
            upstream.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"})
            answer = upstream.getresponse()
            content = answer.read()
        headers = {k.title(): v for k, v in answer.getheaders() if k.lower() not in ("transfer-encoding", "connection")}
        headers = {"Content-Length": len(content)} | headers
        headers |= {"X-Amz-Bucket-Region": proxy.region} if proxy.region else {}
        self.close_connection = bool(fault)
        if fault != "cut":
            self.answer(answer.status, headers, content[: len(content) // 2] if fault else content)
        return None

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass
