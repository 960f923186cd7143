"""An engine that has run since release 0.1 starts the uploader by this name."""

import runpy

if __name__ == "__main__":
    runpy.run_module("npuprof.operators_uploader", run_name="__main__")
