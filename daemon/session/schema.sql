-- A session file. The views are the contract; the tables may change with the format version.
--
-- Times in tables are nanoseconds on the monotonic clock since the window opened, and can be
-- negative where an event was back-dated. The views add the wall-clock time of that moment.
-- NULL is unknown.
--
-- A node is a row of `nodes`, or 0 in a session that was not merged. It is in a column `node`, and
-- in the upper 32 bits of the id of a device or a process.

CREATE TABLE session (
    id          TEXT NOT NULL,
    name        TEXT,
    state       TEXT NOT NULL,    -- recording, complete, interrupted
    level       TEXT NOT NULL,    -- service, kernel, operator
    origin_ns   INTEGER NOT NULL, -- when the window opened, since the Unix epoch
    duration_ns INTEGER NOT NULL, -- while recording, up to the last commit
    stop_reason TEXT,             -- request, duration, steps, time_limit, size_limit, ...
    sample_hz   INTEGER
);
CREATE TABLE labels (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE host_facts (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE mark_rows (time_ns INTEGER NOT NULL, name TEXT NOT NULL);
CREATE TABLE warnings (code TEXT NOT NULL, message TEXT NOT NULL, UNIQUE (code, message));

-- The monotonic clock's reading as the window opened: see fleet.h.
CREATE TABLE monotonic_origin (time_ns INTEGER NOT NULL);

-- The sessions that this one was merged from.
CREATE TABLE nodes (
    id        INTEGER PRIMARY KEY, -- dense, from 1
    name      TEXT NOT NULL,
    session   TEXT NOT NULL,
    state     TEXT NOT NULL,
    start_ns  INTEGER NOT NULL,    -- its own window
    end_ns    INTEGER NOT NULL,
    offset_ns INTEGER,             -- how far its wall clock was ahead; NULL if not measured
    bound_ns  INTEGER,             -- how far any of its times here can be off
    drift_ppm REAL                 -- how much faster its clock ran, where that was corrected
);
CREATE TABLE node_facts (
    node INTEGER, key TEXT, value TEXT NOT NULL, PRIMARY KEY (node, key)
) WITHOUT ROWID;

CREATE TABLE devices (
    id        INTEGER PRIMARY KEY, -- the host's physical id
    card      INTEGER,
    chip      INTEGER,
    model     TEXT,
    simulated INTEGER NOT NULL,
    rated_mhz INTEGER
);

CREATE TABLE instances (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);

-- One row for each agent's connection, with its receipt.
CREATE TABLE processes (
    id        INTEGER PRIMARY KEY,
    instance  INTEGER NOT NULL,
    pid       INTEGER NOT NULL, -- as the host numbers it
    role      TEXT,
    rank      INTEGER,
    device    INTEGER,
    joined_ns INTEGER NOT NULL,
    left_ns   INTEGER,          -- set if it went away before the window closed
    produced  INTEGER NOT NULL, -- counted by the agent
    stored    INTEGER NOT NULL  -- counted by the store
);
CREATE TABLE process_drops (
    process INTEGER, cause TEXT, events INTEGER NOT NULL, PRIMARY KEY (process, cause)
) WITHOUT ROWID;
CREATE TABLE process_facts (
    process INTEGER, key TEXT, value TEXT NOT NULL, PRIMARY KEY (process, key)
) WITHOUT ROWID;

CREATE TABLE request_rows (
    id             INTEGER PRIMARY KEY, -- dense, from 1
    instance       INTEGER NOT NULL,
    name           TEXT NOT NULL,       -- the engine's id, which may recur
    caller_id      TEXT,
    outcome        TEXT NOT NULL,       -- finished, aborted, failed; partial if cut by the window
    finish_reason  TEXT,
    arrived_ns     INTEGER,
    scheduled_ns   INTEGER,             -- this and the next only where the request's start was seen
    first_token_ns INTEGER,
    last_token_ns  INTEGER,
    finished_ns    INTEGER,
    first_seen_ns  INTEGER NOT NULL,    -- its earliest event of any kind
    input_tokens   INTEGER,
    output_tokens  INTEGER,             -- of a partial request, those seen
    cached_tokens  INTEGER,
    preemptions    INTEGER NOT NULL,
    remote_kv_ns   INTEGER,
    logged_steps   INTEGER NOT NULL,    -- its earliest entries in token_log that reached the client
    is_unordered   INTEGER NOT NULL,    -- whether its entries there are out of time order
    node           INTEGER NOT NULL DEFAULT 0,
    submitted_ns   INTEGER,             -- when the front end handed it to the scheduler's process,
    queued_ns      INTEGER              -- and the scheduler took it in; from arrival to scheduling
);

-- A request that one instance prefilled and another decoded is one row above, with the latter's
-- instance and node. Here are its two legs, as each instance saw them.
CREATE TABLE leg_rows (
    id             INTEGER NOT NULL, -- the request's
    instance       INTEGER NOT NULL,
    name           TEXT NOT NULL,
    caller_id      TEXT,
    outcome        TEXT NOT NULL,
    finish_reason  TEXT,
    arrived_ns     INTEGER,
    scheduled_ns   INTEGER,
    first_token_ns INTEGER,
    last_token_ns  INTEGER,
    finished_ns    INTEGER,
    first_seen_ns  INTEGER NOT NULL,
    input_tokens   INTEGER,
    output_tokens  INTEGER,
    cached_tokens  INTEGER,
    preemptions    INTEGER NOT NULL,
    remote_kv_ns   INTEGER,
    logged_steps   INTEGER NOT NULL,
    is_unordered   INTEGER NOT NULL,
    node           INTEGER NOT NULL,
    submitted_ns   INTEGER,
    queued_ns      INTEGER,
    is_prefill     INTEGER NOT NULL,
    PRIMARY KEY (id, is_prefill)
) WITHOUT ROWID;
CREATE TABLE preemption_rows (request INTEGER NOT NULL, time_ns INTEGER NOT NULL);

-- Which request got how many tokens when, at two to five bytes a step: see token_log.h.
CREATE TABLE token_log (min_ns INTEGER NOT NULL, max_ns INTEGER NOT NULL, entries BLOB NOT NULL);

CREATE TABLE schedulers (id INTEGER PRIMARY KEY, process INTEGER NOT NULL, number INTEGER NOT NULL);

CREATE TABLE batch_rows (
    scheduler       INTEGER,
    step            INTEGER,          -- dense for each scheduler, from 1
    id              INTEGER NOT NULL, -- dense in the session, from 1
    start_ns        INTEGER NOT NULL,
    end_ns          INTEGER,
    prefill_size    INTEGER NOT NULL,
    decode_size     INTEGER NOT NULL,
    prefill_tokens  INTEGER NOT NULL,
    decode_tokens   INTEGER NOT NULL,
    context_tokens  INTEGER,          -- the sum of the members' sequence lengths
    running         INTEGER,
    waiting         INTEGER,
    kv_usage        REAL,             -- 0 to 1
    kv_blocks       INTEGER,
    draft_tokens    INTEGER,
    accepted_tokens INTEGER,
    is_graph        INTEGER,
    engine_step     INTEGER,
    padded_tokens   INTEGER,          -- from its ranks' steps, which also correct is_graph
    held_by         INTEGER,          -- enum hold, in proto/records.h
    PRIMARY KEY (scheduler, step)
) WITHOUT ROWID;

-- A request's like steps, as one row: it was in `steps` batches, `stride` apart, and each added
-- `tokens` to its sequence. A whole decode is usually one run. Ids ascend with first_step.
CREATE TABLE batch_runs (
    id           INTEGER PRIMARY KEY,
    request      INTEGER NOT NULL,
    scheduler    INTEGER NOT NULL,
    first_step   INTEGER NOT NULL,
    stride       INTEGER NOT NULL,
    steps        INTEGER NOT NULL,
    is_prefill   INTEGER NOT NULL,
    tokens       INTEGER NOT NULL,
    first_length INTEGER
);

-- A rank's part in a batch. The times `launched` divide a step that also waits for its device:
-- see struct npuprof_step.
CREATE TABLE rank_step_rows (
    process            INTEGER,
    host_start_ns      INTEGER,
    host_end_ns        INTEGER, -- NULL if the rank was still in it at the end
    device_start_ns    INTEGER,
    device_end_ns      INTEGER,
    batch              INTEGER, -- batch_rows.id: see batch_finder.h
    engine_step        INTEGER,
    is_graph           INTEGER,
    padded_tokens      INTEGER,
    is_dummy           INTEGER NOT NULL DEFAULT 0,
    host_launched_ns   INTEGER,
    device_launched_ns INTEGER,
    host_prepared_ns   INTEGER,
    PRIMARY KEY (process, host_start_ns)
) WITHOUT ROWID;

CREATE TABLE names (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE threads (id INTEGER PRIMARY KEY, process INTEGER NOT NULL, tid INTEGER NOT NULL, name TEXT);

-- Spans, up to 128 to a row: see span_pack.h. The view span_rows unpacks them. They are in the order
-- in which each thread reported them, so a nested span comes before its parent.
CREATE TABLE span_packs (
    count       INTEGER NOT NULL,
    thread      INTEGER NOT NULL, threads   BLOB NOT NULL,
    name        INTEGER NOT NULL, names     BLOB NOT NULL,
    start_ns    INTEGER NOT NULL, starts    BLOB NOT NULL,
    duration_ns INTEGER NOT NULL, durations BLOB NOT NULL,
    text_end    INTEGER NOT NULL, text_ends BLOB NOT NULL,
    text        BLOB -- the spans' attributes, each a JSON object
);
CREATE TABLE pack_places (place INTEGER PRIMARY KEY);
INSERT INTO pack_places
WITH RECURSIVE up (n) AS (VALUES (0) UNION ALL SELECT n + 1 FROM up) SELECT n FROM up LIMIT 128;

-- Spans that had not ended when the window closed or their process went away. They are no events.
CREATE TABLE open_spans (thread INTEGER NOT NULL, name INTEGER NOT NULL, start_ns INTEGER NOT NULL);

-- Python stacks. A line is the one being run, or NULL if it is unknown.
CREATE TABLE frames (
    id INTEGER PRIMARY KEY, function TEXT NOT NULL, file TEXT NOT NULL, line INTEGER
);

-- The call tree. A parent is the caller's node, which has a lower id, or NULL at the root.
CREATE TABLE stack_nodes (id INTEGER PRIMARY KEY, parent INTEGER, frame INTEGER NOT NULL);

-- Samples that are alike in all but thread and time.
CREATE TABLE stack_kinds (
    id        INTEGER PRIMARY KEY,
    stack     INTEGER NOT NULL, -- the innermost node
    state     TEXT,             -- running, gil, runnable, blocked
    span      INTEGER,          -- in `names`: the innermost that was open
    holds_gil INTEGER
);

-- A thread's samples of consecutive periods, at about nine bytes each: the view stack_rows unpacks
-- them. Each is 1000 * its kind + the thousandths of its period that had passed when it was taken.
CREATE TABLE stack_log (
    thread    INTEGER NOT NULL,
    start_ns  INTEGER NOT NULL,
    period_ns INTEGER NOT NULL,
    entries   TEXT NOT NULL -- a JSON array
);

-- What became of the samples that were due in a process. They are no events.
CREATE TABLE stack_receipts (
    process INTEGER PRIMARY KEY,
    hz      INTEGER NOT NULL,
    stored  INTEGER NOT NULL,
    torn    INTEGER NOT NULL, -- the stack changed under each attempt to read it
    missed  INTEGER NOT NULL, -- the sampler did not get to run
    dropped INTEGER NOT NULL  -- for lack of room, or as malformed
);

-- Sampled metrics, and agents' counters.
CREATE TABLE series (
    id INTEGER PRIMARY KEY, metric TEXT NOT NULL, device INTEGER, pid INTEGER,
    node INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE sample_rows (series INTEGER NOT NULL, time_ns INTEGER NOT NULL, value REAL);

-- The tables from here to the views hold what an operator profiler or MSPTI recorded.

-- One process's recording of one device.
CREATE TABLE profiles (
    id                INTEGER PRIMARY KEY,
    rank              INTEGER,
    device            INTEGER,       -- as the profiler numbers it
    process           INTEGER,       -- in `processes`, if an agent recorded it too
    format            TEXT NOT NULL, -- torch_npu, msprof, pytorch, mspti
    level             TEXT,          -- Level0, Level1, ...
    cann_version      TEXT,
    torch_npu_version TEXT,
    node              INTEGER NOT NULL DEFAULT 0
);

-- A profile's operators that are alike in all but time, with the statistics of their durations.
-- Two rows may describe the same kind: group by the columns that matter.
CREATE TABLE operator_kinds (
    id             INTEGER PRIMARY KEY,
    profile        INTEGER NOT NULL,
    name           TEXT NOT NULL,
    type           TEXT,
    core           TEXT, -- the profiler's word: AI_CORE, MIX_AIV, HCCL, ...
    input_shapes   TEXT,
    input_types    TEXT,
    input_formats  TEXT,
    output_shapes  TEXT,
    output_types   TEXT,
    output_formats TEXT,
    unit           TEXT, -- ours: ai_core, vector, ai_cpu, communication, cpu, other
    activity       TEXT, -- computing, communication; NULL for a kernel that serves a collective
    model          INTEGER,
    block_dim      INTEGER,
    count          INTEGER NOT NULL,
    total_ns       INTEGER NOT NULL,
    min_ns         INTEGER NOT NULL,
    max_ns         INTEGER NOT NULL,
    squares        REAL NOT NULL -- the sum of the squared durations
);

-- Core counters, such as aic_mac_ratio: the mean over a kind, weighted by duration.
CREATE TABLE operator_metrics (
    kind INTEGER, metric TEXT, value REAL NOT NULL, PRIMARY KEY (kind, metric)
) WITHOUT ROWID;

CREATE TABLE operator_rows (
    id           INTEGER PRIMARY KEY,
    kind         INTEGER NOT NULL,
    track        INTEGER, -- NULL on a CPU, where it is among the slices
    stream       INTEGER,
    start_ns     INTEGER NOT NULL,
    duration_ns  INTEGER NOT NULL,
    step         INTEGER, -- the profiler's step, or msprof's iteration
    batch        INTEGER, -- batch_rows.id
    launch_track INTEGER, -- the start of the framework's call that launched it
    launch_ns    INTEGER,
    call_track   INTEGER, -- and a moment within CANN's call
    call_ns      INTEGER
);

-- Where a device's time went. The rows without a batch add up to the profile: one for each step,
-- and one for what is in no step. Those with a batch divide the same time again.
CREATE TABLE step_rows (
    profile          INTEGER NOT NULL,
    step             INTEGER,
    batch            INTEGER,
    start_ns         INTEGER, -- NULL where kernels are missing and the figures are the vendor's
    computing_ns     INTEGER NOT NULL,
    communication_ns INTEGER NOT NULL,
    overlapped_ns    INTEGER NOT NULL,
    free_ns          INTEGER NOT NULL,
    bubble_ns        INTEGER, -- in receiving from a pipeline's previous stage
    preparing_ns     INTEGER  -- from the start on the host to the first operator
);

-- A rank's part in a collective or a point-to-point call. Its peers have the same name and group.
CREATE TABLE collective_rows (
    id                 INTEGER PRIMARY KEY,
    profile            INTEGER NOT NULL,
    step               INTEGER,
    name               TEXT NOT NULL,
    type               TEXT NOT NULL, -- allReduce, ...
    group_id           TEXT,          -- HCCL's hash of the group's name
    start_ns           INTEGER,
    duration_ns        INTEGER NOT NULL,
    transit_ns         INTEGER,
    wait_ns            INTEGER,
    synchronization_ns INTEGER,       -- the part of the wait before the first transfer
    batch              INTEGER
);

-- What a collective moved over each type of link. Durations add up over parallel links.
CREATE TABLE transfer_rows (
    collective INTEGER NOT NULL, link TEXT NOT NULL, bytes INTEGER NOT NULL,
    duration_ns INTEGER NOT NULL
);

-- What moved between two members of a group. A pair may have several rows.
CREATE TABLE matrix_rows (
    profile     INTEGER NOT NULL,
    step        INTEGER,
    group_id    TEXT,
    from_member INTEGER NOT NULL,
    to_member   INTEGER NOT NULL,
    link        TEXT,
    bytes       INTEGER NOT NULL,
    duration_ns INTEGER NOT NULL
);
CREATE TABLE group_members (
    group_id TEXT, member INTEGER, rank INTEGER NOT NULL, PRIMARY KEY (group_id, member)
) WITHOUT ROWID;

-- A thread, a stream or a counter. Slices are in the layers framework, cann, hardware and
-- communication; values in frequency (MHz), hbm (MB/s) and memory (MiB).
CREATE TABLE tracks (
    id INTEGER PRIMARY KEY, profile INTEGER NOT NULL, layer TEXT NOT NULL, name TEXT NOT NULL,
    offset_ns INTEGER NOT NULL -- add it to its slices' starts: an import learns the origin last
);
CREATE TABLE slice_labels (id INTEGER PRIMARY KEY, name TEXT NOT NULL, detail TEXT);
CREATE TABLE slice_rows (
    track INTEGER NOT NULL, label INTEGER NOT NULL, start_ns INTEGER NOT NULL,
    duration_ns INTEGER NOT NULL
);
CREATE TABLE track_values (track INTEGER NOT NULL, time_ns INTEGER NOT NULL, value REAL NOT NULL);

CREATE VIEW requests AS
SELECT r.name AS id, i.name AS instance,
       origin_ns + arrived_ns AS arrived_ns,
       origin_ns + first_token_ns AS first_token_ns,
       origin_ns + finished_ns AS finished_ns,
       input_tokens, output_tokens, finish_reason,
       (scheduled_ns - coalesce(queued_ns, submitted_ns, arrived_ns)) / 1e6 AS queue_ms,
       (first_token_ns - arrived_ns) / 1e6 AS ttft_ms,
       CASE WHEN outcome = 'finished' AND output_tokens > 1
            THEN (last_token_ns - first_token_ns) / 1e6 / (output_tokens - 1) END AS tpot_ms,
       CASE WHEN outcome = 'finished' THEN (finished_ns - arrived_ns) / 1e6 END AS e2e_ms,
       outcome,
       origin_ns + scheduled_ns AS scheduled_ns,
       origin_ns + last_token_ns AS last_token_ns,
       cached_tokens, preemptions, caller_id, remote_kv_ns / 1e6 AS remote_kv_ms,
       r.id AS serial,
       (SELECT name FROM nodes WHERE id = r.node) AS node,
       (SELECT n.name FROM leg_rows l JOIN nodes n ON n.id = l.node
        WHERE l.id = r.id AND is_prefill) AS prefill_node,
       CASE WHEN scheduled_ns NOT NULL THEN (submitted_ns - arrived_ns) / 1e6 END AS frontend_ms,
       CASE WHEN scheduled_ns NOT NULL
            THEN (queued_ns - coalesce(submitted_ns, nullif(arrived_ns, queued_ns))) / 1e6
       END AS pickup_ms
FROM session CROSS JOIN request_rows r JOIN instances i ON i.id = r.instance;

CREATE VIEW batches AS
SELECT b.id, i.name AS instance,
       origin_ns + start_ns AS start_ns,
       origin_ns + end_ns AS end_ns,
       CASE WHEN decode_size = 0 THEN 'prefill' WHEN prefill_size = 0 THEN 'decode'
            ELSE 'mixed' END AS phase,
       prefill_size + decode_size AS size,
       prefill_tokens + decode_tokens AS tokens,
       prefill_size, decode_size, prefill_tokens, decode_tokens, context_tokens, running, waiting,
       kv_usage, kv_blocks, draft_tokens, accepted_tokens, is_graph, engine_step, p.pid,
       (SELECT name FROM nodes WHERE id = p.id >> 32) AS node, padded_tokens,
       CASE held_by WHEN 1 THEN 'sequences' WHEN 2 THEN 'tokens' WHEN 3 THEN 'kv_blocks'
            WHEN 4 THEN 'remote_kv' WHEN 5 THEN 'adapter' WHEN 6 THEN 'grammar'
            WHEN 7 THEN 'policy' END AS held_by
FROM session CROSS JOIN batch_rows b
JOIN schedulers s ON s.id = b.scheduler
JOIN processes p ON p.id = s.process
JOIN instances i ON i.id = p.instance;

CREATE VIEW batch_requests AS
SELECT b.id AS batch_id, r.name AS request_id,
       CASE WHEN is_prefill THEN 'prefill' ELSE 'decode' END AS phase,
       tokens,
       first_length + (step - first_step) / stride * tokens AS sequence_length,
       r.id AS request_serial
FROM batch_runs run
CROSS JOIN request_rows r ON r.id = run.request
CROSS JOIN batch_rows b ON b.scheduler = run.scheduler
     AND step BETWEEN first_step AND first_step + (steps - 1) * stride
     AND (step - first_step) % stride = 0;

CREATE VIEW rank_steps AS
SELECT batch AS batch_id, i.name AS instance, p.rank, p.device,
       origin_ns + host_start_ns AS host_start_ns,
       origin_ns + host_end_ns AS host_end_ns,
       origin_ns + device_start_ns AS device_start_ns,
       origin_ns + device_end_ns AS device_end_ns,
       is_graph, padded_tokens, (SELECT name FROM nodes WHERE id = p.id >> 32) AS node, p.pid,
       is_dummy, engine_step,
       origin_ns + host_launched_ns AS host_launched_ns,
       origin_ns + device_launched_ns AS device_launched_ns,
       origin_ns + host_prepared_ns AS host_prepared_ns
FROM session CROSS JOIN rank_step_rows s
JOIN processes p ON p.id = s.process
JOIN instances i ON i.id = p.instance;

-- A row for each span, with table times. Unlike the other views, it may change with the format version.
CREATE VIEW span_rows AS
SELECT thread + hex(substr(threads, place * t + 1, t)) AS thread,
       name + hex(substr(names, place * n + 1, n)) AS name,
       start_ns + hex(substr(starts, place * s + 1, s)) AS start_ns,
       duration_ns + hex(substr(durations, place * d + 1, d)) AS duration_ns,
       CASE WHEN text NOT NULL THEN nullif(CAST(substr(
           substr(text, 1, text_end + hex(substr(text_ends, place * e + 1, e))),
           1 + iif(place, text_end + hex(substr(text_ends, place * e + 1 - e, e)), 0)) AS TEXT), '')
       END AS attributes
FROM (SELECT *, length(threads) / count AS t, length(names) / count AS n, length(starts) / count AS s,
             length(durations) / count AS d, length(text_ends) / count AS e FROM span_packs)
CROSS JOIN pack_places ON place < count;

-- The empty half has a join unpack the spans once and index them, and not again for each row.
CREATE VIEW spans AS
SELECT n.name, p.pid, t.tid,
       origin_ns + start_ns AS start_ns,
       origin_ns + start_ns + s.duration_ns AS end_ns,
       attributes, i.name AS instance, p.rank,
       (SELECT name FROM nodes WHERE id = p.id >> 32) AS node
FROM session CROSS JOIN span_rows s
CROSS JOIN names n ON n.id = s.name
CROSS JOIN threads t ON t.id = s.thread
CROSS JOIN processes p ON p.id = t.process
CROSS JOIN instances i ON i.id = p.instance
UNION ALL SELECT '', 0, 0, 0, 0, '', '', 0, '' WHERE false;

-- A row for each sample, with table times. It was taken at time_ns, and stands for duration_ns
-- around that moment. Unlike the other views, it may change with the format version.
CREATE VIEW stack_rows AS
SELECT thread, start_ns + e.key * period_ns + e.value % 1000 * period_ns / 1000 AS time_ns,
       period_ns AS duration_ns, 1 AS samples, stack, state, span, holds_gil
FROM stack_log CROSS JOIN json_each(entries) e CROSS JOIN stack_kinds k ON k.id = e.value / 1000;

-- A sample's batch is the first of its scheduler's that had not ended, if that had begun or requests
-- were waiting for it to decode. No index has the batches' times, so it is found by bisection.
CREATE VIEW stack_samples AS
SELECT origin_ns + r.time_ns AS time_ns, r.duration_ns, i.name AS instance, p.role, p.rank, p.pid,
       t.tid, r.state, r.holds_gil, (SELECT name FROM names WHERE id = r.span) AS span,
       (WITH RECURSIVE bisection(owner, low, high) AS (
            SELECT * FROM (
                SELECT s.id, 1, (SELECT max(step) FROM batch_rows WHERE scheduler = s.id)
                FROM schedulers s JOIN processes head ON head.id = s.process
                WHERE head.id = p.id OR head.instance = p.instance
                  AND r.time_ns BETWEEN head.joined_ns AND coalesce(head.left_ns, r.time_ns)
                  AND NOT EXISTS (SELECT 1 FROM schedulers WHERE process = p.id)
                  AND NOT EXISTS (
                      SELECT 1 FROM process_facts a JOIN process_facts b USING (key)
                      WHERE key = 'dp_rank' AND a.process = p.id AND b.process = head.id
                        AND a.value != b.value)
                LIMIT 1)
            UNION ALL
            SELECT owner, iif(end_ns <= r.time_ns, step + 1, low), iif(end_ns <= r.time_ns, high, step)
            FROM bisection CROSS JOIN batch_rows ON scheduler = owner AND step = (low + high) / 2
            WHERE low < high)
        SELECT id FROM bisection CROSS JOIN batch_rows ON scheduler = owner AND step = low
        WHERE low = high AND coalesce(end_ns > r.time_ns, 1)
          AND (start_ns <= r.time_ns OR decode_size > 0)) AS batch_id,
       f.function, f.file, f.line, r.stack,
       (SELECT name FROM nodes WHERE id = p.id >> 32) AS node
FROM session CROSS JOIN stack_rows r
CROSS JOIN threads t ON t.id = r.thread
CROSS JOIN processes p ON p.id = t.process
CROSS JOIN instances i ON i.id = p.instance
CROSS JOIN stack_nodes n ON n.id = r.stack
CROSS JOIN frames f ON f.id = n.frame;

CREATE VIEW stack_frames AS
SELECT n.id AS stack, parent AS caller, function, file, line
FROM stack_nodes n JOIN frames f ON f.id = n.frame;

CREATE VIEW samples AS
SELECT origin_ns + time_ns AS time_ns, metric, device, pid, value, simulated,
       (SELECT name FROM nodes WHERE id = series.node) AS node
FROM session CROSS JOIN sample_rows
CROSS JOIN series ON series.id = sample_rows.series
LEFT JOIN devices ON devices.id = (series.node << 32) + device;

CREATE VIEW marks AS
SELECT origin_ns + time_ns AS time_ns, mark_rows.name FROM session CROSS JOIN mark_rows;

CREATE VIEW operators AS
SELECT rank, k.name, type, core, stream, origin_ns + start_ns AS start_ns, o.duration_ns,
       unit, step, batch AS batch_id, origin_ns + coalesce(launch_ns, call_ns) AS launched_ns,
       device, model, block_dim, input_shapes, input_types, input_formats, output_shapes,
       output_types, output_formats, (SELECT name FROM nodes WHERE id = p.node) AS node
FROM session CROSS JOIN operator_rows o
CROSS JOIN operator_kinds k ON k.id = o.kind
CROSS JOIN profiles p ON p.id = k.profile;

CREATE VIEW operator_steps AS
SELECT rank, device, step, batch AS batch_id, origin_ns + start_ns AS start_ns, computing_ns,
       communication_ns, overlapped_ns, free_ns, bubble_ns, preparing_ns,
       (SELECT name FROM nodes WHERE id = p.node) AS node
FROM session CROSS JOIN step_rows JOIN profiles p ON p.id = profile;

CREATE VIEW collectives AS
SELECT rank, step, c.name, type, group_id, origin_ns + start_ns AS start_ns, c.duration_ns,
       transit_ns, wait_ns, synchronization_ns, (SELECT name FROM nodes WHERE id = p.node) AS node,
       batch AS batch_id
FROM session CROSS JOIN collective_rows c JOIN profiles p ON p.id = profile;
