import functools


@functools.cache
class ProfPathCreator:
    """One for the process."""

    def __init__(self):
        self._dir_path, self.is_prof_inited = None, False
