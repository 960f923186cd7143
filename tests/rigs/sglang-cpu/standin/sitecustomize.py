"""Stands in for what SGLang imports and the rig lacks: kernel packages and speculative workers."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

ABSENT = (
    "IPython",
    "jsonschema",
    "referencing",
    "sgl_kernel",
    "soundfile",
    "triton",
    "tvm_ffi",
    "xgrammar",
)
REPLACED = {
    "sglang.srt.speculative.standalone_worker": "drafts_in_worker.py",
    "sglang.srt.speculative.ngram_worker": "drafts_in_result.py",
}


class Absent(ModuleType):
    """Has every attribute, and serves as a decorator, a type or a base. A kernel's launch fails."""

    __path__ = ()
    __version__ = "3.5.0"  # of triton

    def __getattr__(self, name):
        if name.startswith("__") or name == "get_current_target":  # there is no GPU
            raise AttributeError(name)
        return Absent(f"{self.__name__}.{name}")

    def __call__(self, *args, **kwargs):
        return Absent(getattr(args[0], "__name__", "?") if args else self.__name__)

    def __getitem__(self, grid):
        if self.__name__ == "copy_all_layer_kv_cache_tiled":  # only ever launched to warm it up
            return self
        raise RuntimeError(f"the rig has no kernel {self.__name__}")

    def __or__(self, other):
        return object

    __ror__ = __or__

    def __get_pydantic_core_schema__(self, *args):
        return {"type": "any"}

    def __mro_entries__(self, bases):
        return ()


def importer():
    frame = sys._getframe(2)
    while frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib")):
        frame = frame.f_back
    return frame.f_globals.get("__name__", "")


class Finder:
    def find_spec(self, name, path, target=None):
        if name in REPLACED:
            file = Path(__file__).with_name(REPLACED[name])
            return importlib.util.spec_from_file_location(name, file)
        # PyTorch asks for triton too, and does better to hear that there is none.
        if name.partition(".")[0] in ABSENT and importer().startswith("sglang"):
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return Absent(spec.name)

    def exec_module(self, module):
        pass


sys.meta_path.insert(0, Finder())
