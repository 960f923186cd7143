"""What tests of the triggers share: scripted trouble, the sessions it saves, and a webhook."""

import http.server
import json
import threading

from harness import wait_until

# Times are scripted, and lie in the past.
SCRIPT = """
clock, served = npuprof.now() - 150 * 10**9, 0

def wait(seconds):
    "One request, which waited so long for its first token."
    global served
    served += 1
    now = npuprof.now()
    npuprof.request_arrived(str(served), 1, time_ns=now - int(seconds * 1e9))
    npuprof.request_tokens(str(served), 1, time_ns=now)
    npuprof.request_finished(str(served), "stop", time_ns=now)

def serve(seconds, others=0, ttft_ms=100, itl_ms=20):
    "One request after another, while so many others are in flight."
    global clock, served
    end, first = clock + seconds * 10**9, served
    served += others
    for n in range(others):
        npuprof.request_arrived(str(first + n + 1), 100, time_ns=clock)
    while clock < end:
        served += 1
        npuprof.request_arrived(str(served), 100, time_ns=clock)
        clock += ttft_ms * 10**6
        for token in range(5):
            clock += itl_ms * 10**6 * (token > 0)
            npuprof.request_tokens(str(served), 1, time_ns=clock)
        npuprof.request_finished(str(served), "stop", time_ns=clock)
    for n in range(others):
        npuprof.request_finished(str(first + n + 1), "stop", time_ns=clock)

def steps(seconds, ms):
    global clock
    for _ in range(seconds * 1000 // ms):
        batch = npuprof.batch_begin([("r", 1, 100, False)], time_ns=clock)
        clock += ms * 10**6
        npuprof.batch_end(batch, time_ns=clock)
"""


def scripted_node(start_daemon, start_agent, config, **options):
    daemon = start_daemon(dcmi="none", config=f"recorder = 10m\n{config}", **options)
    agent = start_agent(daemon)
    agent.wait_until_recording()
    agent.run(SCRIPT)
    return daemon, agent


def triggered(daemon, count=1):
    """Newest first, once there are so many and each has its verdict."""

    def named():
        sessions = [s for s in daemon.get("/sessions")["sessions"] if s["id"].endswith("trigger")]
        has_verdicts = all(
            s["stop_reason"] == "trigger" and s["name"] not in s["labels"].values()
            for s in sessions
        )
        return len(sessions) >= count and has_verdicts and sessions

    return wait_until(named, "triggered sessions")


class Receiver(http.server.ThreadingHTTPServer):
    """Answers with each of `statuses` in turn, and then with 200. For None, it never answers."""

    def __init__(self, statuses=()):
        super().__init__(("127.0.0.1", 0), Handler)
        self.statuses, self.posts, self.is_closed = list(statuses), [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.is_closed.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A sender may give up at any point."""


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        self.server.posts.append((self.path, self.headers, body))
        if status is None:
            self.server.is_closed.wait()
            return
        self.send_response(status)
        self.send_header("Location", self.path)
        self.end_headers()
        self.wfile.write(f"about {self.path}".encode())

    def log_message(self, *_):
        pass
