"""A server for the launcher to manage: stand_in.py PORT [BEHAVIOUR]... It has a child, as vLLM does."""

import json
import os
import signal
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

port, *behaviours = sys.argv[1:]
if "ignore-sigterm" in behaviours:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
child = subprocess.Popen(["sleep", "120"])
print("pids", os.getpid(), child.pid)
print("arguments", sys.argv[1:], "setting", os.environ.get("SETTING"), "token", os.environ.get("HF_TOKEN"))
if "crash" in behaviours:
    raise MemoryError("no room for the cache")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        missing = "no-health" in behaviours and self.path == "/health"
        self.send_response(404 if missing else 503 if "loading" in behaviours else 200)
        self.end_headers()
        self.wfile.write(json.dumps({"arguments": behaviours, "setting": os.environ.get("SETTING")}).encode())

    def log_message(self, *_):
        pass


signal.alarm(120)
HTTPServer(("127.0.0.1", int(port)), Handler).serve_forever()
