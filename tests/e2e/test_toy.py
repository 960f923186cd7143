import subprocess, sys, time, urllib.request
def test_all(start_daemon, prefix, npuprof, tmp_path, daemon):
    (tmp_path / "toyengine.py").write_text("class Engine:\n def __init__(self): pass\n def serve(self, id): return 7\n")
    daemon.start()
    code = "import importlib.metadata as m; [e.load()() for e in m.entry_points(group='toy.plugins')]; import toyengine; toyengine.Engine().serve('a')"
    subprocess.run([sys.executable, "-c", code], env={**daemon.env, "PYTHONPATH": f"{prefix}/lib/npuprof/python:{tmp_path}"}, check=True)
    assert daemon.stop()["requests"]["output_tokens"] == 7
    (tmp_path / "a.toy").touch()
    assert npuprof.json("import", tmp_path / "a.toy", "-o", tmp_path / "o.db")["session"]["duration_s"] == 5
