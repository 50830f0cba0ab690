"""A webhook receiver and a mail server, on loopback, for the test that starts them."""

import email
import email.policy
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import StreamRequestHandler, ThreadingTCPServer
from types import SimpleNamespace


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status = self.server.replies.pop(0) if self.server.replies else 200
        self.server.got.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass


class _Mail(StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            status = 250
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                text = b"".join(iter(self.rfile.readline, b".\r\n"))
                status = self.server.replies.pop(0) if self.server.replies else 250
                self.server.got.append(email.message_from_bytes(text, policy=email.policy.default))
            elif line.upper().startswith(b"QUIT"):
                status = 221
            self.wfile.write(b"%d done\r\n" % status)


@contextmanager
def _serving(kind, handler):
    """`got` has what arrived. `replies` are the statuses to answer with first."""
    with kind(("127.0.0.1", 0), handler) as server:
        server.got, server.replies, server.port = [], [], server.server_address[1]
        server.url = f"http://127.0.0.1:{server.port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def webhook_receiver():
    return _serving(ThreadingHTTPServer, _Hook)


def mail_server():
    return _serving(ThreadingTCPServer, _Mail)
