import os
import shutil
import time


def analyse(profiler_path):
    """Waits while $STANDIN_HOLD exists, then gives the capture in $STANDIN_CAPTURE."""
    assert os.nice(0) > 0, "this would compete with the model"
    while os.path.exists(os.environ.get("STANDIN_HOLD", "")):
        time.sleep(0.05)
    if capture := os.environ.get("STANDIN_CAPTURE"):
        shutil.copytree(capture, profiler_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
        for folder, _, _ in os.walk(profiler_path):
            os.chmod(folder, 0o750)
    else:  # Python's half of the trace does not wait for msprof
        os.mkdir(f"{profiler_path}/ASCEND_PROFILER_OUTPUT")
        with open(f"{profiler_path}/ASCEND_PROFILER_OUTPUT/trace_view.json", "w") as trace:
            trace.write(
                '[{"ph": "X", "name": "aten::add", "pid": 1, "tid": 1, "ts": "1", "dur": 1}'
            )
        print("|[ERROR] [7] profiler.py: Export CANN Profiling data failed!\nDone.")
