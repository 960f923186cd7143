"""Loads a trace into Perfetto's own trace processor."""

import csv
import io
import shutil
import subprocess

import pytest

from harness import ROOT

QUERY = ROOT / "tests/rigs/perfetto/query"

# Loading is slow, so one query makes the rig's three checks and lists the counters.
CHECKS = """
select 'import error' as kind, name, value as ts, null as dur, null as parent
  from stats where value > 0 and severity != 'info'
union all select 'outside its parent', c.name, c.ts, c.dur, p.name
  from slice c left join slice p on p.id = c.parent_id
  where c.dur < 0 or c.ts + c.dur > p.ts + p.dur
union all select c.category, c.name, c.ts, c.dur, p.name
  from slice c left join slice p on p.id = c.parent_id
union all select 'counter', t.name, null, count(*), p.name
  from counter c join process_counter_track t on t.id = c.track_id join process p using (upid)
  group by t.id
"""


def load(trace, folder):
    """Rows of (name, ts, dur, parent) by category, once the trace has passed the checks."""
    if not shutil.which("node"):
        pytest.skip("the Perfetto rig needs Node.js")
    path = folder / "trace.json"
    path.write_bytes(trace)
    result = subprocess.run([QUERY, path, CHECKS], capture_output=True, check=False)
    if result.returncode == 3:
        pytest.skip(f"the Perfetto rig is not set up: {result.stderr.decode().strip()}")
    assert result.returncode == 0, result.stderr

    found = {}
    _, *rows = csv.reader(io.StringIO(result.stdout.decode(), newline=""))
    for kind, name, ts, dur, parent in rows:
        found.setdefault(kind, []).append((name, int(ts or 0), int(dur or 0), parent))
    assert found.get("import error") is None
    assert found.get("outside its parent") is None
    return found
