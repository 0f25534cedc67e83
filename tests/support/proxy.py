"""Loopback proxies: one makes a storage server slow and unreliable, and one lets an S3 server stand in for Google's."""

import random
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"


class FaultyProxy(ThreadingHTTPServer):
    """Each request waits `delay` seconds. A share `faults` of them gets a 503, or is cut before or during its answer.

    `rule` is called with each request before it is sent on, and may wait. It returns None, the name of a fault, or the
    status and body of an answer of its own.
    """

    request_queue_size = 64

    def __init__(self, upstream, delay=0.02, faults=0.0, region=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.delay, self.faults, self.region = urlsplit(upstream).netloc, delay, faults, region
        self.url = f"http://127.0.0.1:{self.server_port}{urlsplit(upstream).path}"
        self.random, self.injected, self.requests = random.Random(0), Counter(), []
        self.rule = lambda request: None

    def send_on(self, method, path, body, headers):
        with closing(HTTPConnection(self.upstream)) as upstream:
            upstream.request(method, path, body, headers)
            answer = upstream.getresponse()
            return answer.status, {name.title(): value for name, value in answer.getheaders()}, answer.read()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class GoogleProxy(FaultyProxy):
    """Google's XML API resembles S3's. This renames the headers that differ, and uses a file's ETag as its generation."""

    def send_on(self, method, path, body, headers):
        del headers["Authorization"]
        if generation := headers.pop("X-Goog-If-Generation-Match", None):
            headers |= {"If-None-Match": "*"} if generation == "0" else {"If-Match": f'"{generation}"'}
        if source := headers.pop("X-Goog-Copy-Source", None):
            headers["X-Amz-Copy-Source"] = source.replace("%2F", "/")
        status, headers, content = super().send_on(method, path.replace("%2F", "/"), body, headers)
        if "Etag" in headers:
            headers["X-Goog-Generation"] = headers["Etag"].strip('"')
        return status, headers, content


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def forward(self):
        proxy, self.body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append((self.command, self.path, self.headers.get("Authorization", "")))
        time.sleep(proxy.delay)
        fault = proxy.random.choice(("503", "cut", "cut midway")) if proxy.random.random() < proxy.faults else None
        fault = proxy.rule(self) or fault
        proxy.injected.update([fault] if isinstance(fault, str) else [])
        if fault == "503" or isinstance(fault, tuple):
            status, content = (503, SLOW_DOWN) if fault == "503" else fault
            return self.answer(status, {"Content-Length": len(content)}, content)
        headers = {name.title(): value for name, value in self.headers.items() if name != "Expect"}
        status, headers, content = proxy.send_on(self.command, self.path, self.body, headers)
        headers = {name: value for name, value in headers.items() if name not in ("Transfer-Encoding", "Connection")}
        headers = {"Content-Length": len(content)} | headers
        headers |= {"X-Amz-Bucket-Region": proxy.region} if proxy.region else {}
        self.close_connection = bool(fault)
        if fault != "cut":
            self.answer(status, headers, content[: len(content) // 2] if fault else content)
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
