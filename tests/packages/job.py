"""The main job: start, load, stop."""

from harness.support import assert_balanced

REQUESTS, INPUT_TOKENS, OUTPUT_TOKENS = 20, 7, 3
LOAD = f"""
    for number in range({REQUESTS}):
        name = f"请求-{{number}}"
        npuprof.request_arrived(name, {INPUT_TOKENS})
        for _ in range({OUTPUT_TOKENS}):
            npuprof.request_tokens(name)
        npuprof.request_finished(name, "stop")
"""


def assert_whole(summary):
    requests = summary["requests"]
    assert assert_balanced(summary)["dropped"] == 0
    assert requests["finished"] == summary["ttft_ms"]["count"] == REQUESTS
    assert requests["input_tokens"] == REQUESTS * INPUT_TOKENS
    assert requests["output_tokens"] == REQUESTS * OUTPUT_TOKENS


def load(agent):
    agent.wait_until_recording()
    agent.run(LOAD)


def profile(daemon, agent):
    """Takes a Daemon or a Node. Returns the session's id."""
    daemon.wait_for_agents(1)
    daemon.start()
    load(agent)
    summary = daemon.stop()
    assert_whole(summary)
    return summary["session"]["id"]
