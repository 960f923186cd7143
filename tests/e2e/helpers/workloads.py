"""Seeded random serving workloads: the agent calls that report one, and what truly happened."""

import math
import random
from dataclasses import dataclass, field
from typing import Optional

US = 1000
MS = 1000 * US
BATCH_SIZE_MAX = 12
PREFILL_CHUNK = 64
KV_BLOCKS = 200


@dataclass(eq=False)
class Request:
    id: str
    instance: str
    input_tokens: Optional[int]
    arrived: Optional[int]
    cached_tokens: Optional[int] = None
    submitted: Optional[int] = None
    queued: Optional[int] = None
    scheduled: Optional[int] = None
    steps: list = field(default_factory=list)  # (time, tokens) that reached the client
    finished: Optional[int] = None
    reason: Optional[str] = None
    preempted: list = field(default_factory=list)
    is_cut: bool = False  # by the window's start

    @property
    def outcome(self):
        if self.is_cut or self.finished is None:
            return "partial"
        return {"abort": "aborted", "error": "failed"}.get(self.reason, "finished")

    @property
    def is_completed(self):
        return self.finished is not None and self.reason not in ("abort", "error")

    @property
    def output_tokens(self):
        return sum(tokens for _, tokens in self.steps)

    @property
    def frontend_ms(self):
        return self.scheduled and elapsed_ms(self.arrived, self.submitted)

    @property
    def pickup_ms(self):
        return self.scheduled and elapsed_ms(self.submitted or self.arrived, self.queued)

    @property
    def queue_ms(self):
        return elapsed_ms(self.queued or self.submitted or self.arrived, self.scheduled)

    @property
    def ttft_ms(self):
        return elapsed_ms(self.arrived, self.steps[0][0] if self.steps else None)

    @property
    def tpot_ms(self):
        if self.outcome != "finished" or self.output_tokens < 2:
            return None
        return elapsed_ms(self.steps[0][0], self.steps[-1][0]) / (self.output_tokens - 1)

    @property
    def e2e_ms(self):
        return elapsed_ms(self.arrived, self.finished) if self.outcome == "finished" else None


@dataclass
class Batch:
    instance: str
    start: int
    end: int
    members: list  # (request, tokens, sequence length, is prefill)
    waiting: int
    kv_usage: float
    draft_tokens: int
    accepted_tokens: int

    @property
    def phase(self):
        kinds = {"prefill" if is_prefill else "decode" for *_, is_prefill in self.members}
        return kinds.pop() if len(kinds) == 1 else "mixed"

    @property
    def tokens(self):
        return sum(tokens for _, tokens, *_ in self.members)

    @property
    def step_ms(self):
        return elapsed_ms(self.start, self.end)


def elapsed_ms(start, end):
    return None if start is None or end is None else (end - start) / MS


@dataclass
class Job:
    """What the engine knows of a request."""

    request: Request
    steps_left: int
    reason: str
    is_disordered: bool  # its events are reported late, and in any order
    computed: int = 0

    @property
    def to_prefill(self):
        known = self.request.input_tokens + self.request.output_tokens
        return known - self.computed - bool(self.request.steps and self.computed)


class Workload:
    """A continuous-batching engine that is cut off after `length` nanoseconds."""

    def __init__(self, seed, instance, start, length=150 * MS):
        self.random = random.Random(seed)
        self.seed, self.instance, self.now, self.end = seed, instance, start, start + length
        self.requests, self.batches = [], []
        self._events, self._waiting, self._running, self._free_ids = [], [], [], []
        self._next_arrival = start + 1
        while self.now < self.end:
            self._step()
        self.end = self.now

    @property
    def calls(self):
        """[function, arguments, keywords] of the Python agent, in the order of reporting."""
        return [call for _, call in sorted(self._events, key=lambda event: event[0])]

    def add_cut_requests(self, before_window):
        """One that was decoding when the window opened, and one that was waiting."""
        times = sorted(self.random.sample(range(self.end - 10 * MS, self.end), 4))
        steps = [(time, 1) for time in times[1:]]
        decoding = Request("decoding", self.instance, None, None, steps=steps, is_cut=True)
        queued = Request("queued", self.instance, 9, before_window, steps=steps, is_cut=True)
        queued.scheduled = times[0]
        self._report(None, "request_arrived", before_window, queued.id, 9)
        self._report(None, "request_scheduled", queued.scheduled, queued.id)
        for request in decoding, queued:
            request.finished, request.reason = self.end, "stop"
            for time, tokens in steps:
                self._report(None, "request_tokens", time, request.id, tokens)
            self._report(None, "request_finished", self.end, request.id, "stop")
            self.requests.append(request)

    def _report(self, job, function, time, *arguments, **keywords):
        delay = self.random.randrange(5 * MS) if job and job.is_disordered else 0
        self._events.append((time + delay, [function, arguments, {"time_ns": time, **keywords}]))

    def _arrive(self, time):
        rng = self.random
        is_disordered = rng.random() < 0.2
        name = f"{self.seed}-{len(self.requests)}"
        if not is_disordered and self._free_ids and self._free_ids[0][0] < time:
            name = self._free_ids.pop(0)[1]
        request = Request(name, self.instance, rng.randint(1, 150), time)
        reason = rng.choice(["stop"] * 4 + ["length"] * 3 + ["abort", "error"])
        job = Job(request, rng.choice([1, 2, rng.randint(3, 40)]), reason, is_disordered)
        self._report(job, "request_arrived", time, name, request.input_tokens)
        for share, stage in (0.25, "submitted"), (0.5, "queued"):
            if len(self.requests) % (3 if stage == "submitted" else 4):  # either may be unreported
                setattr(request, stage, time + math.ceil(share * (self.now - time)))
                self._report(job, f"request_{stage}", getattr(request, stage), name)
        self.requests.append(request)
        self._waiting.append(job)

    def _schedule(self):
        if self._waiting and self.random.random() < 0.03:
            self._finish(self._waiting.pop(), "abort")
        while self._waiting and len(self._running) < BATCH_SIZE_MAX:
            job = self._waiting.pop(0)
            self._running.append(job)
            if job.request.scheduled is None:
                request = job.request
                request.scheduled = self.now
                request.cached_tokens = job.computed = self.random.randrange(request.input_tokens)
                self._report(
                    job, "request_scheduled", self.now, request.id, cached_tokens=job.computed
                )
        if len(self._running) > 1 and self.random.random() < 0.05:
            job = self._running.pop(0)
            job.computed = 0
            job.request.preempted.append(self.now)
            self._report(job, "request_preempted", self.now, job.request.id)
            self._waiting.insert(0, job)

    def _finish(self, job, reason):
        request = job.request
        request.finished, request.reason = self.now, reason
        stated = {}
        if reason == "stop" and not job.is_disordered and self.random.random() < 0.3:
            # The engine runs a step past a stop string, which the client never sees.
            self._report(job, "request_tokens", self.now, request.id, 1)
            stated = {"output_tokens": request.output_tokens}
        self._report(job, "request_finished", self.now, request.id, reason, **stated)
        if not job.is_disordered and self.random.random() < 0.3:
            self._free_ids.append((self.now, request.id))

    def _run_batch(self):
        """Returns the tokens that each job got."""
        start, members, outputs = self.now, [], []
        is_speculative = self.random.random() < 0.2
        for job in self._running:
            is_prefill = job.to_prefill > 0
            tokens = min(job.to_prefill, PREFILL_CHUNK) if is_prefill else 1 + 2 * is_speculative
            members.append((job.request, tokens, job.computed + tokens, is_prefill))
            job.computed += tokens
            if job.to_prefill <= 0:
                outputs.append((job, 1 if is_prefill else self.random.randint(1, tokens)))
        self.now += self.random.randrange(100 * US, 600 * US)
        batch = Batch(
            self.instance,
            start,
            self.now,
            members,
            waiting=len(self._waiting),
            kv_usage=self.random.randrange(KV_BLOCKS) / KV_BLOCKS,
            draft_tokens=sum(tokens - 1 for _, tokens, _, prefill in members if not prefill),
            accepted_tokens=sum(tokens - 1 for _, tokens in outputs),
        )
        self._report_batch(batch)
        return outputs

    def _report_batch(self, batch):
        self.batches.append(batch)
        self._report(
            None,
            "batch_begin",
            batch.start,
            [(request.id, *rest) for request, *rest in batch.members],
            running=len(batch.members),
            waiting=batch.waiting,
            kv_usage=batch.kv_usage,
            kv_blocks=KV_BLOCKS,
            draft_tokens=batch.draft_tokens,
        )
        self._report(None, "batch_end", batch.end, accepted_tokens=batch.accepted_tokens)

    def _step(self):
        self.now += self.random.randrange(1, 50 * US)
        while self._next_arrival < self.now:
            self._arrive(self._next_arrival)
            self._next_arrival += 1 + int(self.random.expovariate(1 / (300 * US)))
        self._schedule()
        if not self._running:
            return
        outputs = self._run_batch()
        together = {job.request.id: tokens for job, tokens in outputs if not job.is_disordered}
        self._report(None, "tokens_record", self.now, together)
        for job, tokens in outputs:
            if job.is_disordered:
                self._report(job, "request_tokens", self.now, job.request.id, tokens)
            job.request.steps.append((self.now, tokens))
            job.computed = job.request.input_tokens + job.request.output_tokens - 1
            job.steps_left -= 1
        self.now += self.random.randrange(1, 10 * US)
        for job in [job for job in self._running if job.steps_left == 0]:
            self._running.remove(job)
            self._finish(job, job.reason)
