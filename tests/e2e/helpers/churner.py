"""churner.py SEED COPIES: frees and reuses frames, code and threads, until its input ends.

COPIES threads do each of three kinds of work at full speed; the sampler has room for up to 3.
Any supported CPython runs it. churn.py knows which of its calls are possible.
"""

import asyncio
import os
import random
import sys
import threading
import warnings

import npuprof

SECRET = "a prompt that no session may hold"
GENERATED_NAMES = 200
stop = threading.Event()


def left_leaf(n):
    return n + 1


def left_middle(n):
    return left_leaf(n) + left_leaf(n)


def left(n):
    return left_middle(n)


def right_leaf(n):
    return n - 1


def right_middle(n):
    return right_leaf(n) - right_leaf(n)


def right(n):
    return right_middle(n)


def inner_generator(n):
    for i in range(n):
        yield left(i)


def outer_generator(n):
    yield from inner_generator(n)


def recurse(depth):
    return recurse(depth - 1) if depth else right(0)


def call(rng):
    for i in range(200):
        left(i)
        right(i)
    sum(outer_generator(50))
    recurse(rng.randrange(400))


def generate(rng):
    """Function k is in file k at line k + 1. Its memory then goes to the next, or to a prompt."""
    k, scope = rng.randrange(GENERATED_NAMES), {}
    source = "\n" * k + f"def made_{k}(): return sum(range(3000))"
    exec(compile(source, f"<made {k}>", "exec"), scope)
    scope.pop(f"made_{k}")()
    return [f"{SECRET} {i}"[: rng.randrange(8, 40)] for i in range(20)]


def live_briefly(rng):
    npuprof.sample_thread()
    call(rng)


def spawn(rng):
    threads = [threading.Thread(target=live_briefly, args=(rng,)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


async def tick(n):
    for i in range(n):
        await asyncio.sleep(0)
        yield right(i)


async def task(n):
    with npuprof.span("task") if n == 1 else open(os.devnull):
        async for _ in tick(n):
            pass


async def run_tasks(rng):
    tasks = [asyncio.ensure_future(task(rng.randrange(1, 20))) for _ in range(20)]
    await asyncio.sleep(0)
    rng.choice(tasks).cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def schedule(rng):
    asyncio.run(run_tasks(rng))


def fork(rng):
    """Some children connect, and then are sampled too."""
    connects = rng.random() < 0.2
    pid = os.fork()
    if pid == 0:
        if connects:
            npuprof.open("child")
            call(rng)
        os._exit(0)
    if os.waitpid(pid, 0)[1]:
        os._exit(1)
    stop.wait(0.1)


def repeat(work, seed):
    rng = random.Random(seed)
    npuprof.sample_thread()
    while not stop.is_set():
        work(rng)


def main(seed, copies):
    warnings.simplefilter("ignore", DeprecationWarning)  # of a fork with threads
    threading.excepthook = lambda failure: (sys.excepthook(*failure[:3]), os._exit(1))
    sys.setswitchinterval(0.001)
    npuprof.open("churner")
    works = (call, generate, schedule) * copies + (spawn, fork)
    for i, work in enumerate(works):
        threading.Thread(target=repeat, args=(work, seed + i)).start()
    sys.stdin.read()
    stop.set()  # the threads end, and then the interpreter shuts down under the sampler


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
