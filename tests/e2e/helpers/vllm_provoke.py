"""A --worker-extension-cls for vLLM, whose methods a test calls through /collective_rpc."""

import gc
import json
import time
from collections import Counter


def poll_instead_of_spinning():
    """A vLLM plug-in, as the ranks and their scheduler may not have a core each to spin on."""
    from vllm.distributed.device_communicators.shm_broadcast import SpinTimer

    SpinTimer.spin = lambda self: time.sleep(0.002)


def burn(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        pass


class Worker:
    def provoke(self, text):
        """From now on this rank follows its entry in a JSON list; what that lacks is 0.

        step_s, token_s     The model also waits this long, as a host waits for its device
        burn_s              It also runs Python for this long
        lag_s               Each step starts this late
        stall_step, stall_s That one starts this late
        gc_steps, litter    A full collection every so many steps, with so many more objects alive
        """
        if not hasattr(self, "orders"):
            self.model_runner.model.register_forward_hook(self.await_device)
            self.unprovoked_step, self.execute_model = self.execute_model, self.provoked_step
        self.steps, self.orders = 0, Counter(json.loads(text)[self.rank])
        self.litter = [[] for _ in range(self.orders["litter"])]

    def await_device(self, model, inputs, hidden_states):
        burn(self.orders["burn_s"])
        time.sleep(self.orders["step_s"] + self.orders["token_s"] * len(hidden_states))

    def provoked_step(self, *args, **kwargs):
        self.steps += 1
        time.sleep(self.orders["stall_s" if self.steps == self.orders["stall_step"] else "lag_s"])
        if self.orders["gc_steps"] and self.steps % self.orders["gc_steps"] == 0:
            gc.collect()
        return self.unprovoked_step(*args, **kwargs)
