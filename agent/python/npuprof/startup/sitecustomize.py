"""Turns the SGLang plug-in on in releases that load no plug-ins.

Python runs the first sitecustomize on its path, in every process and whatever its version. So this
imports nothing of npuprof until SGLang's runtime is imported, and it hands on to the sitecustomize
that it hides.
"""

import os
import sys
from importlib.machinery import PathFinder

_FOLDER = os.path.dirname(os.path.realpath(__file__))


class _Lookout:
    """A finder that finds nothing, but is asked about every import."""

    npuprof_folder = _FOLDER
    has_seen = False

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name != "sglang.srt" or self.has_seen:
            return
        self.has_seen = True
        try:
            from npuprof.engines.sglang import register_early

            register_early()
        except Exception as error:
            print("npuprof: the SGLang plug-in did not load:", repr(error), file=sys.stderr)


def _run_hidden() -> None:
    folders = [os.path.realpath(entry) for entry in sys.path]
    start = folders.index(_FOLDER) + 1 if _FOLDER in folders else len(folders)
    later = [entry for entry, real in zip(sys.path[start:], folders[start:]) if real != _FOLDER]
    spec = PathFinder.find_spec("sitecustomize", later)
    if spec is not None and spec.origin and spec.loader is not None:
        from importlib.util import module_from_spec

        module = sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(module)


# Another sitecustomize that hands on may run this one a second time.
if not any(getattr(finder, "npuprof_folder", None) == _FOLDER for finder in sys.meta_path):
    sys.meta_path.insert(0, _Lookout())
    _run_hidden()
