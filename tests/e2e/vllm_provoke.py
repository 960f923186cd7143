"""A --worker-extension-cls for vLLM, whose methods a test calls through /collective_rpc."""

import gc
import time


class Worker:
    def provoke(self, kind, rank):
        """From now on, that rank does this before each step."""
        if not hasattr(self, "fault"):
            self.steps, self.litter, step = 0, [], self.execute_model

            def execute_model(*args, **kwargs):
                self.steps += 1
                if self.fault == "lag":
                    time.sleep(0.04)
                if self.fault == "collect" and self.steps % 10 == 0:
                    gc.collect()
                return step(*args, **kwargs)

            self.execute_model = execute_model
        self.fault = kind if self.rank == int(rank) else None
        self.litter = [[] for _ in range(1_000_000)] if self.fault == "collect" else []
