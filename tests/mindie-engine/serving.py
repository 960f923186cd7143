"""MindIE's events, in its order and on its threads, for a scheduler that keeps true accounts.

The third generation follows MindIE-LLM 3.0.0's source. The second is what the vendor's parser
expects of it.
"""

import collections
import contextlib
import math
import random
import threading
import time
from dataclasses import dataclass, field

from client import DETAILED

KV_BLOCKS, BLOCK_TOKENS = 200, 16
SECRET_TEXT, SECRET_TOKEN = "the launch code is plum", 987654321


@dataclass
class Request:
    id: str
    input: int
    output: int
    has_encode: bool = True  # /v1/completions has none
    abort_after: int = 0  # tokens
    is_probe: bool = False
    number: int = 0
    computed: int = 0
    promised: int = 0  # outputs, with those of batches in flight
    yields: collections.deque = field(default_factory=collections.deque)  # of those batches
    length: int = 0  # outputs, and the placeholders behind them
    sent: int = 0
    blocks: int = 0
    is_done: bool = False
    truth: dict = field(default_factory=dict)

    @contextlib.contextmanager
    def moment(self, name):
        """The call that reports it lies between two readings of the clock."""
        before = time.time_ns()
        yield
        self.truth.setdefault(name, (before, time.time_ns()))


def on_another_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()


class Mindie3:
    def __init__(self, client, run_model):
        self.client, self.run_model = client, run_model
        self.free_blocks, self.count = KV_BLOCKS, 0
        self.running, self.batches = [], []
        self.width, self.in_flight, self.random = 1, 1, random.Random(1)
        self.describe()

    def describe(self):
        self.client.library.AddMetaInfo(b"allocatableBlockNum", str(KV_BLOCKS).encode())
        self.client.library.AddMetaInfo(b"Role", b"0")

    def name(self, request):
        return request.id

    def receive(self, request):
        rid = {"rid": request.id}
        if not request.is_probe:
            with request.moment("arrived"):
                span = self.client.begin("httpReq", "Request")
            if request.has_encode:
                with self.client.span("encode", "Request", rid | {"recvTokenSize=": request.input}):
                    time.sleep(0.001)
            self.client.end(span, rid)
        secrets = {"tokens": [SECRET_TOKEN], "textinput": SECRET_TEXT}
        with self.client.span("handleDecodeRequest", "Communication", rid | secrets, DETAILED):
            pass
        self.enqueue(request)

    def enqueue(self, request):
        fields = {"rid": request.id, "QueueSize=": 1, "status": "waiting"}
        self.client.event("Enqueue", "Schedule", fields)
        if not request.is_probe:
            self.client.event("httpRes", "Request", {"rid": request.id})  # as a stream's does

    def hold_blocks(self, request, tokens, name):
        blocks = math.ceil(tokens / BLOCK_TOKENS)
        self.free_blocks -= blocks - request.blocks
        request.blocks = blocks
        fields = {"rid": self.name(request), "deviceBlock=": self.free_blocks, "scope#dp": 0}
        self.client.event(name, "KVCache", fields)

    def choose(self, chunk):
        """Prefills first; with chunks, one chunk beside the decodes."""
        prompts = [r for r in self.running if r.computed < r.input]
        decodes = [(r, 1) for r in self.running if 0 < r.promised < r.output]
        if chunk:
            return 3, decodes + [(r, min(chunk, r.input - r.computed)) for r in prompts[:1]]
        return (0, [(r, r.input) for r in prompts[:2]]) if prompts else (1, decodes)

    def entry(self, request, tokens):
        return {"rid": request.id, "iter": request.length, "num_scheduled_tokens=": tokens}

    def announce(self, span, kind, entries):
        waiting = sum(r.computed == 0 for r in self.running)
        for status, size in ("waiting", waiting), ("running", len(self.running) - waiting):
            self.client.event("Queue", "Schedule", {"QueueSize=": size, "status": status})
        self.client.end(span, {"rid": entries, "batchType": kind})
        with self.client.span("Execute", "Schedule", {"rid": entries}):
            pass

    def promise(self, request):
        """With a step's placeholders, as Scheduler::AddNextTokenPlaceHolder() adds them."""
        accepted = self.random.randint(1, self.width) if request.promised else 1
        request.yields.append(min(accepted, request.output - request.promised))
        request.promised += request.yields[-1]
        most = request.sent + (self.in_flight + 1) * self.width
        request.length = min(request.length + self.width, most)

    def schedule(self, chunk):
        span = self.client.begin("BatchSchedule", "Schedule")  # an empty round abandons it
        kind, members = self.choose(chunk)
        if not members:
            return None
        entries = [self.entry(*member) for member in members]
        real = [(r, tokens) for r, tokens in members if not r.is_probe]
        batch = {
            "members": [[r.id, "decode" if r.promised else "prefill", n] for r, n in real],
            "entries": entries,
        }
        for request, tokens in members:
            request.computed += tokens
            self.hold_blocks(
                request, request.computed, "AppendSlot" if request.blocks else "Allocate"
            )
            if request.computed >= request.input:
                self.promise(request)
        batch["free_blocks"] = self.free_blocks
        self.announce(span, kind, entries)
        if real:
            self.batches.append(batch)
        return batch, [r for r, _ in members if r.computed >= r.input]

    def respond(self, request, is_last):
        with self.client.span("HandleResponse", "Engine"):
            fields = {"rid": request.id, "endFlag": is_last}
            with request.moment("first_token"), request.moment(f"response {request.sent}"):
                self.client.event("sendResponse", "Engine", fields)

    def deliver(self, request):
        if request.sent == request.output:
            fields = {"rid": request.id, "replyTokenSize=": request.sent}
            self.client.event("DecodeEnd", "Request", fields)
        with self.client.span("decode", "Request", {"rid": request.id}):
            pass

    def abort(self, request):
        self.client.event("sendResponse", "Engine", {"rid": request.id, "endFlag": True})

    def execute(self, batch, answered):
        self.run_model([entry["rid"] for entry in batch["entries"]])

    def complete(self, batch, answered):
        before = time.time_ns()
        self.execute(batch, answered)
        for request in (r for r in answered if not r.is_done):
            self.tokens += request.yields[0]
            request.sent += request.yields.popleft()
            self.respond(request, request.sent == request.output)
            batch.setdefault("ended", (before, time.time_ns()))
            if not request.is_probe:
                on_another_thread(self.deliver, request)
            if request.sent == request.abort_after:
                self.abort(request)
            request.is_done = request.sent in (request.output, request.abort_after)

    def retire(self):
        for request in [r for r in self.running if r.is_done]:
            self.running.remove(request)
            self.hold_blocks(request, 0, "Free")

    def admit(self, requests):
        requests = [Request(**fields) for fields in requests]
        for request in requests:
            request.number, self.count = self.count, self.count + 1
            on_another_thread(self.receive, request)
        self.running += requests
        return requests

    def serve(self, requests=(), chunk=0, in_flight=1, steps=math.inf, drafts=0):
        """Returns what truly happened. With two in flight, it is asynchronous scheduling."""
        self.width, self.in_flight = 1 + drafts, in_flight
        admitted, flying = self.admit(requests), collections.deque()
        self.batches, self.tokens = [], 0
        while self.running and len(self.batches) < steps:
            while len(flying) < in_flight and (scheduled := self.schedule(chunk)):
                flying.append(scheduled)
            on_another_thread(self.complete, *flying.popleft())
            self.retire()
        while flying:
            on_another_thread(self.complete, *flying.popleft())
        return {
            "requests": {r.id: r.truth for r in admitted},
            "batches": self.batches,
            "tokens": self.tokens,
        }


class Mindie2(Mindie3):
    """It numbers its requests, has no sendResponse, and states no batch tokens or capacity."""

    def describe(self):
        self.unlinked = []

    def name(self, request):
        return request.number

    def enqueue(self, request):
        self.client.event("Enqueue", "BatchSchedule", {"rid": request.number, "QueueSize=": 1})
        self.client.event("ReqState", "Request", {"rid": request.number, "0+": 1})
        self.unlinked.append(request)

    def entry(self, request, tokens):
        return {"rid": request.number, "iter": request.promised}

    def announce(self, span, kind, entries):
        self.client.end(span, {"rid": entries})
        for request in self.unlinked:  # after the number's first use
            on_another_thread(self.client.link, request.id, request.number)
        self.unlinked = []

    def execute(self, batch, answered):
        span = self.client.begin("modelExec", "ModelExecute")
        super().execute(batch, answered)
        with contextlib.ExitStack() as moments:
            for request in answered:
                moments.enter_context(request.moment("first_token"))
            self.client.end(span, {"rid": batch["entries"]})

    def respond(self, request, is_last):
        pass

    def deliver(self, request):
        if request.sent == request.output:
            self.client.event("DecodeEnd", "Request", {"rid": request.id})
            fields = {"rid": request.id, "replyTokenSize=": request.sent}
            self.client.event("httpRes", "Request", fields)

    def abort(self, request):
        self.client.event("ReqState", "Request", {"rid": request.number, "2+": -1, "8+": 1})
