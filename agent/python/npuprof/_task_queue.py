"""The one error that the agent must not keep from the engine."""


def is_launch_failure(error: Exception) -> bool:
    """Whether an operator of the model has failed in torch_npu's task queue.

    torch_npu raises that only once, to whoever uses the queue next, and from then on drops every
    operator in silence. An engine that did not hear of it would go on to serve rubbish.
    """
    return isinstance(error, RuntimeError) and "The Inner error is reported as above" in str(error)
