"""The devices and the loads that the planner is tested on. It is told nothing of the laws."""

import itertools

GRAPHS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


def padded(size):
    return next((graph for graph in GRAPHS if graph >= size), size)


# Seconds, from a step's prompt tokens, their attention, its decodes and their context.
LAWS = {
    "linear": lambda p, a, d, c: 0.018 + 60e-6 * p + 150e-6 * d,
    "roofline": lambda p, a, d, c: max(0.022, 0.004 + 110e-6 * (p + d)) + 0.2e-6 * c,
    "attention": lambda p, a, d, c: 0.012 + 40e-6 * p + 0.04e-6 * a + 100e-6 * d + 0.5e-6 * c,
    "graphs": lambda p, a, d, c: 0.035 + 70e-6 * (p + d) if p else 0.014 + 250e-6 * padded(d),
}


def step_s(law, members, rng):
    """Each member is whether it decodes, its tokens, and its length with them."""
    shape = [0, 0, 0, 0]
    for is_decode, tokens, length in members:
        shape[2 * is_decode] += tokens
        shape[2 * is_decode + 1] += length if is_decode else tokens * length
    return LAWS[law](*shape) * rng.lognormvariate(0, 0.05)


def vllm_members(scheduler, step):
    for name, tokens in step.num_scheduled_tokens.items():
        request, drafts = scheduler.requests[name], step.scheduled_spec_decode_tokens.get(name, ())
        length = request.num_computed_tokens
        yield tokens == 1 + len(drafts) and length > request.num_prompt_tokens, tokens, length


def draw_length(rng, usual):
    return min(2 + round(usual * rng.lognormvariate(0, 0.5)), 4 * usual)


def arrivals_s(rng, count, rate):
    """Poisson's, stretched to the exact rate, as `vllm bench serve` sends them."""
    times = list(itertools.accumulate(rng.expovariate(1) for _ in range(count)))
    return [each * count / rate / times[-1] for each in times]
