import os
import tempfile
import threading
from types import SimpleNamespace

from ._profiler_path_creator import ProfPathCreator

calls = []  # for the tests to read


def _names(text):
    return SimpleNamespace(**{name: name for name in text.split()})


ProfilerActivity = _names("CPU NPU")
ProfilerLevel = _names("Level_none Level0 Level1 Level2")
AiCMetrics = _names("AiCoreNone PipeUtilization Memory")  # an old release has fewer


def _ExperimentalConfig(profiler_level="Level0", aic_metrics="AiCoreNone", msprof_tx=False):
    return [profiler_level, aic_metrics]


def tensorboard_trace_handler(dir_name=None, worker_name=None, analyse_flag=True):
    assert not analyse_flag, "this would parse in the worker"
    ProfPathCreator()._dir_path = dir_name
    return lambda profile: None


class profile:
    def __init__(self, *, activities=None, on_trace_ready=None, **options):
        self.options = options

    def start(self):
        paths = ProfPathCreator()
        assert not paths.is_prof_inited, "two profilers at once"
        paths.is_prof_inited, self.thread = True, threading.get_ident()
        raw = tempfile.mkdtemp("_ascend_pt", str(os.getpid()), paths._dir_path)
        if "STANDIN_DEVICE_BUSY" not in os.environ:  # the real one only logs that
            os.mkdir(f"{raw}/PROF_000001_1_A")
        calls.append(["start", self.options])

    def stop(self):
        assert self.thread == threading.get_ident(), "its state belongs to one thread"
        ProfPathCreator().is_prof_inited = False
        calls.append(["stop"])
