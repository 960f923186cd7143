"""Seeded loads, and a client that times them by its own clock."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, Optional

from vllm_server import Server, words


@dataclass(frozen=True)
class Stream:
    """Requests of one kind: from `clients` in a closed loop, or else at a Poisson `rate`."""

    count: int
    prompt: tuple[int, int]  # the least and the most tokens
    output: tuple[int, int]
    clients: int = 0
    rate: float = 0
    start_s: float = 0
    think_s: float = 0  # between an answer and that client's next request
    prefix: int = 0  # further tokens, which the prompts share
    sharing: Optional[int] = None  # the requests after so many have prefixes of their own
    replica: Optional[int] = None
    seed: int = 0


Load = tuple[Stream, ...]
RAMP_S = 0.8  # over which a closed loop's clients join


class Request(NamedTuple):
    not_before_s: float
    prompt: str
    output: int


class Timing(NamedTuple):
    ttft_ms: float
    e2e_ms: float


def plan(stream: Stream, prefix: str) -> list[list[Request]]:
    """Each client's requests. The seed gives times and lengths; the words are new in each run."""
    draw = random.Random(f"{stream.seed} {stream.count}")
    clients: list[list[Request]] = [[] for _ in range(stream.clients or stream.count)]
    at_s = stream.start_s
    for index in range(stream.count):
        # Three draws for each request, so that a changed length or rate changes nothing else.
        gap, prompt, output = draw.expovariate(1), draw.random(), draw.random()
        text = words(between(stream.prompt, prompt))
        if stream.prefix:
            shares = stream.sharing is None or index < stream.sharing
            text = f"{prefix if shares else words(stream.prefix)} {text}"
        clients[index % len(clients)].append(Request(at_s, text, between(stream.output, output)))
        if not stream.clients:
            at_s += gap / stream.rate
        elif index < stream.clients - 1:
            at_s += RAMP_S / stream.clients
    return clients


def between(bounds: tuple[int, int], share: float) -> int:
    return round(bounds[0] + share * (bounds[1] - bounds[0]))


def send(server: Server, prompt: str, output: int, replica: Optional[int] = None) -> Timing:
    """Through the OpenAI route, which all the engines have."""
    fields = {} if replica is None else {"routed_dp_rank": replica}
    with Server.stream(server, prompt, output, ignore_eos=True, **fields) as (_, finish):
        reply = finish()
    if reply.output_tokens != output:
        raise RuntimeError(f"asked for {output} tokens, and got {reply.output_tokens}")
    return Timing(*(1000 * (at - reply.sent_s) for at in (reply.first_token_s, reply.done_s)))


class Client:
    def __init__(self, server: Server, load: Load) -> None:
        """Warms the server up, and puts the shared prefixes into its cache."""
        self.server = server
        self.queues: list[tuple[Stream, list[Request]]] = []
        for stream in load:
            prefix = words(stream.prefix or 20)
            send(server, prefix, 3)
            self.queues += [(stream, requests) for requests in plan(stream, prefix)]

    def run(self) -> list[Timing]:
        """In an order that does not depend on the server."""
        began = time.monotonic()

        def work(stream: Stream, requests: list[Request]) -> list[Timing]:
            timings = []
            for request in requests:
                wait_s = began + request.not_before_s - time.monotonic()
                time.sleep(max(wait_s, stream.think_s if timings else 0))
                timings.append(send(self.server, request.prompt, request.output, stream.replica))
            return timings

        with ThreadPoolExecutor(len(self.queues)) as pool:
            futures = [pool.submit(work, *queue) for queue in self.queues]
            return [timing for future in futures for timing in future.result()]
