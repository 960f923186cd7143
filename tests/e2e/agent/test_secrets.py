"""No secret in an engine's settings reaches a session, a report, a reply or a log."""

import contextlib
import json
import os
import sqlite3

import pytest

import mindie
from harness import query

SECRET = "hunter2"
URL, CLEAN_URL = f"s3://me:{SECRET}/x@bucket/qwen?sig={SECRET}", "s3://bucket/qwen"

VLLM = f"""
    from types import SimpleNamespace as Config
    from npuprof.engines.vllm import identity
    config = Config(
        instance_id="1",
        model_config=Config(model={URL!r}, served_model_name={URL!r}),
        additional_config={{
            "enable_cpu_binding": False,
            "password": {SECRET!r},
            {SECRET!r}: 1,
            "eplb_config": {{"dynamic_eplb": True, "expert_map_path": {URL!r}, "pin": {SECRET!r}}},
            "pa_shape_list": [1, {{"pin": {SECRET!r}}}, ValueError({SECRET!r})],
        }},
    )
    identity.join("front", config)
    identity.describe_settings(config, config)
"""
VLLM_SETTINGS = {
    "model": CLEAN_URL,
    "additional_config": json.dumps(
        {
            "enable_cpu_binding": False,
            "eplb_config": {"dynamic_eplb": True, "expert_map_path": CLEAN_URL},
            "pa_shape_list": [1, {}, None],
        }
    ),
    "additional_config_left_out": "5",
}

SGLANG = f"""
    import dataclasses
    from types import SimpleNamespace as Config
    from npuprof.engines.sglang import identity
    Phase = dataclasses.make_dataclass("Phase", ["max_bs", "pin"])
    settings = {{
        "model_path": {URL!r},
        "served_model_name": None,
        "api_key": {SECRET!r},
        "cuda_graph_config": {{"decode": Phase(8, {SECRET!r})}},
    }}
    identity.join("scheduler", settings, Config(detokenizer_ipc_name="ipc:///a"))
    model = Config(context_len=1)
    sizes = Config(max_running_requests=1, max_total_num_tokens=1, model_config=model)
    identity.describe_settings(settings, sizes)
"""
SGLANG_SETTINGS = {"model_path": CLEAN_URL, "cuda_graph_config": '{"decode": {"max_bs": 8}}'}

OWN = f"""
    npuprof.open({URL!r})
    npuprof.describe("setting.model", {URL!r})
    npuprof.describe("setting.api_key", {SECRET!r})
    npuprof.describe("setting.store", {{"password": {SECRET!r}, "threads": 4}})
"""
OWN_SETTINGS = {"model": CLEAN_URL, "api_key": "***", "store": "{'password': '***', 'threads': 4}"}


def files_with_secret(*folders):
    paths = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert paths
    return [path for path in paths if SECRET.encode() in path.read_bytes() or SECRET in path.name]


@pytest.mark.parametrize(
    ("code", "settings"),
    [(VLLM, VLLM_SETTINGS), (SGLANG, SGLANG_SETTINGS), (OWN, OWN_SETTINGS)],
    ids=["vllm", "sglang", "own"],
)
def test_an_engines_secrets_are_nowhere(daemon, agent, npuprof, tmp_path, code, settings):
    agent.run(code)
    summary = agent.run(f"""
        import logging, pathlib
        from npuprof.engines import process, windows
        folder = pathlib.Path({str(tmp_path)!r})
        logging.basicConfig(filename=folder / "engine.log")
        process.warn("load", "cannot read " + {URL!r})
        windows.start(folder, {{}})
        npuprof.request_arrived("r", 1)
        result = windows.stop(folder).body
    """)
    npuprof("export", "-i", tmp_path)
    shown = [
        json.dumps([summary, daemon.get("/agents"), daemon.get("/engines")]),
        daemon.request("GET", "/metrics").body.decode(),
        daemon.request("GET", "/sessions/latest/report.html").body.decode(),
    ]

    (instance,) = summary["instances"]
    assert instance["name"] == CLEAN_URL
    assert instance["settings"].items() >= settings.items()
    assert f"cannot read {CLEAN_URL}" in (tmp_path / "engine.log").read_text()
    assert not [text for text in shown if SECRET in text]
    assert CLEAN_URL in shown[1]
    assert not files_with_secret(tmp_path, daemon.folder)


def test_an_import_keeps_only_the_settings_that_mindie_is_known_to_state(npuprof, tmp_path):
    raw, output = tmp_path / "raw", tmp_path / "out/session.db"
    raw.mkdir()
    with contextlib.closing(mindie.Engine(tmp_path / "log", os.environ, raw=raw)) as engine:
        engine.serve()
    (path,) = raw.glob("*.db")
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.executemany("INSERT INTO Meta VALUES (?, ?, '')", [("pin", SECRET), ("masterIP", URL)])
    npuprof("import", raw, "-o", output)

    facts = dict(query(output, "SELECT key, value FROM process_facts"))
    assert (facts["setting.masterIP"], facts["setting.Role"]) == (CLEAN_URL, "0")
    assert not files_with_secret(output.parent)
