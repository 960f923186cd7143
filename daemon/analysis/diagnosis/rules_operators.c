/*
 * What an operator capture shows. Each rule is a query whose first row has whether the rule fires,
 * the device time lost, the title, and then the evidence. No row means that its data is missing.
 */
#include "analysis/diagnosis/rule.h"
#include "base/text.h"

#define FIRST_EVIDENCE 3
#define EVIDENCE_MAX 8

// clang-format off
/* `ranks` are the instance's profiles, with their time; `kernels` their computing operators. */
#define WITH_RANKS \
    "WITH ranks AS MATERIALIZED (SELECT profile, format, f.rank, coalesce('rank ' || f.rank, 'the device') " \
    "  || coalesce(' on ' || " NODE_NAME("f.node") ", '') AS who, " \
    "  min(start_ns) AS start_ns, total(computing_ns) AS computing, total(free_ns) AS free, " \
    "  total(communication_ns - overlapped_ns) AS exposed, " \
    "  total(computing_ns + communication_ns - overlapped_ns + free_ns) AS span " \
    "  FROM step_rows JOIN profiles f ON f.id = profile LEFT JOIN processes p ON p.id = f.process " \
    "  WHERE batch IS NULL AND format != 'pytorch' AND coalesce(p.instance = ?1, ?2) " \
    "  GROUP BY profile HAVING span > 0), " \
    "kernels AS (SELECT * FROM operator_kinds JOIN ranks USING (profile) " \
    "  WHERE activity = 'computing' AND unit IS NOT 'enclosing') "

/* The share of the rank where these kernels cost the largest, and the one that costs most. */
#define SHARE_OF(is_one, cost, needed_column) \
    ", each AS (SELECT rank, who, total(iif(" is_one ", " cost ", 0)) AS lost, " \
    "  total(iif(" is_one ", " cost ", 0)) / computing AS share, " \
    "  max(iif(" is_one ", " cost ", -1)), coalesce(type, name) AS operator, input_types " \
    "  FROM kernels GROUP BY profile HAVING count(" needed_column ") ORDER BY share DESC) "

/* With batches, the time between them may be for want of requests. */
static const char idle_sql[] =
    ", each AS (SELECT rank, who, total(free_ns) AS lost, "
    "  total(free_ns) / total(computing_ns + communication_ns - overlapped_ns + free_ns) AS share "
    "  FROM step_rows JOIN ranks USING (profile) "
    "  WHERE (batch IS NOT NULL) = EXISTS (SELECT 1 FROM batch_rows) GROUP BY profile) "
    "SELECT share >= 0.2, lost, printf('%s had nothing to run for %.0f %% of the time.', "
    "  iif(rank IS NULL, 'The NPU', 'On ' || who || ' the NPU'), 100 * share), rank, share AS free_share, 0.2 AS threshold FROM each ORDER BY share DESC";

/*
 * `parts` are the ranks' parts in collectives: peers share the name, the group and the `call`. MSPTI
 * does not number calls, so there peers are those that end together: within 1 ms, and within half
 * the time since the rank's own last call.
 */
#define PARTS(more_ends) \
    ", ends AS (SELECT profile, name, group_id, type, duration_ns, c.start_ns + duration_ns AS end_ns " \
    "  FROM ranks JOIN collective_rows c USING (profile) WHERE format = 'mspti'" more_ends "), " \
    "spaced AS (SELECT *, end_ns - lag(end_ns) OVER (PARTITION BY name, group_id, profile ORDER BY end_ns) " \
    "  AS own_ns FROM ends), " \
    "parts AS (SELECT profile, name, group_id, type, duration_ns, step AS call " \
    "  FROM ranks JOIN collective_rows USING (profile) WHERE format != 'mspti' " \
    "  UNION ALL SELECT profile, name, group_id, type, duration_ns, " \
    "  total(is_apart) OVER (PARTITION BY name, group_id ORDER BY end_ns) " \
    "  FROM (SELECT *, end_ns - lag(end_ns) OVER (PARTITION BY name, group_id ORDER BY end_ns) " \
    "    > min(coalesce(own_ns / 2, 1e6), 1e6) AS is_apart FROM spaced)) "
/* MSPTI gives no shapes for peer_wait to judge fused kernels by, but they wait as collectives do. */
#define WITH_FUSED \
    ", fused AS MATERIALIZED (SELECT id, profile, type, total_ns FROM kernels " \
    "  WHERE format = 'mspti' AND unit = 'fused_communication')"
#define FUSED_ENDS \
    " UNION ALL SELECT profile, type, NULL, type, duration_ns, start_ns + duration_ns " \
    "  FROM (SELECT 1 FROM fused LIMIT 1) CROSS JOIN operator_rows CROSS JOIN fused f ON f.id = kind"
#define IS_POINT_TO_POINT "(type LIKE '%send%' OR type LIKE '%rec%v%')"

/*
 * The last to reach a collective waits least in it. Its device is the cause if its own kernels take
 * longer than the others' by half of their wait or more.
 */
static const char straggler_sql[] =
    WITH_FUSED PARTS(FUSED_ENDS) ", calls AS MATERIALIZED (SELECT profile, min(duration_ns) AS least, "
    "  (total(duration_ns) - min(duration_ns)) / (count(*) - 1) - min(duration_ns) AS lost "
    "  FROM parts WHERE NOT " IS_POINT_TO_POINT
    "  GROUP BY name, group_id, call HAVING count(DISTINCT profile) = count(*) AND count(*) > 1), "
    "each AS (SELECT profile, count(*) AS last, total(lost) AS lost, "
    "  (SELECT count(*) FROM calls) AS calls FROM calls GROUP BY profile), "
    "work AS (SELECT profile, computing - total(total_ns) AS own FROM ranks LEFT JOIN fused USING (profile) GROUP BY 1), "
    "sided AS (SELECT *, iif(own - (SELECT avg(own) FROM work w WHERE w.profile != each.profile) < lost / 2, "
    "  'host', 'device') AS late_side FROM each JOIN ranks USING (profile) JOIN work USING (profile)) "
    "SELECT last >= 0.7 * calls AND lost >= 0.05 * span, lost, "
    "  printf('In %d of %d collectives the others waited for %s, whose %s was slower.', "
    "  last, calls, who, late_side), rank, "
    "  last AS late_collectives, calls AS collectives, lost / span AS time_share, 0.7 AS threshold, "
    "  late_side FROM sided WHERE calls >= 10 ORDER BY last DESC";

/*
 * On the rank with the least, and by each collective's shortest time: the rest may be waiting. The
 * remedy depends on the parallelism, which shows in the kind of call that takes the most time.
 */
#define COMMUNICATION_SQL(parallelism) \
    PARTS("") ", calls AS (SELECT min(duration_ns) AS least FROM parts GROUP BY name, group_id, call), " \
    "main AS (SELECT CASE WHEN " IS_POINT_TO_POINT " THEN 'pipeline' WHEN type LIKE '%alltoall%' " \
    "  THEN 'expert' WHEN type LIKE '%allreduce%' THEN 'tensor' END AS parallelism " \
    "  FROM collective_rows JOIN ranks USING (profile) GROUP BY 1 ORDER BY total(duration_ns) DESC LIMIT 1) " \
    "SELECT CASE WHEN exposed < 0.3 * span OR (SELECT * FROM main) IS NOT " parallelism " THEN 0 " \
    "  ELSE coalesce((SELECT total(least) FROM calls GROUP BY NULL), span) >= 0.3 * span END, exposed, " \
    "  printf('Communication that nothing hides takes at least %.0f %% of the time on every rank.', " \
    "  100 * exposed / span), exposed / span AS least_share, 0.3 AS threshold, " \
    "  (SELECT count(*) FROM ranks) AS ranks, " parallelism " AS parallelism " \
    "FROM (SELECT * FROM ranks ORDER BY exposed / span LIMIT 1) WHERE ranks > 1"

/*
 * A fused kernel's wait for its peers is not recorded. Its shortest call shows what the work takes,
 * and a mean of twice that is more than the load explains.
 */
static const char peer_wait_sql[] =
    ", shapes AS (SELECT profile, rank, who, span, type, input_shapes, total(count) AS calls, "
    "  total(total_ns) AS time, min(min_ns) AS least, max(max_ns) AS most FROM kernels "
    "  WHERE unit = 'fused_communication' AND input_shapes IS NOT NULL "
    "  GROUP BY profile, name, input_shapes, input_types HAVING calls >= 10), "
    "judged AS (SELECT *, iif(time >= 2 * calls * least, time - calls * least, 0) AS extra FROM shapes), "
    "each AS (SELECT *, total(extra) AS lost, max(extra) FROM judged GROUP BY profile) "
    "SELECT lost >= 0.1 * span, lost, "
    "  printf('About %.0f %% of the time on %s goes to waiting for other ranks: %.80s takes from "
    "%.0f to %.0f µs for the same shapes.', 100 * lost / span, who, type, least / 1e3, most / 1e3), "
    "  rank, type AS operator, input_shapes, calls, lost / span AS time_share, 0.1 AS threshold, "
    "  (SELECT rank FROM each AS other WHERE other.lost < each.lost / 2 ORDER BY other.lost) "
    "  AS least_waiting_rank FROM each ORDER BY lost / span DESC";

/* The AI CPU costs nothing while another operator runs beside it. */
static const char ai_cpu_sql[] =
    SHARE_OF("unit = 'ai_cpu'",
             "total_ns * (1 - coalesce((SELECT value FROM operator_metrics "
             "WHERE kind = kernels.id AND metric = 'hidden_ratio'), 0))", "core")
    "SELECT share >= 0.05, lost, printf('%.0f %% of computing on %s runs on the AI CPU alone, most of all %.80s.', "
    "  100 * share, who, operator), rank, share AS computing_share, 0.05 AS threshold, operator, "
    "  input_types FROM each";

static const char conversion_sql[] =
    SHARE_OF("type IN ('Cast', 'TransData')", "total_ns", "type")
    "SELECT share >= 0.1, lost, printf('Cast and TransData take %.0f %% of computing on %s.', "
    "  100 * share, who), rank, share AS computing_share, 0.1 AS threshold, operator, input_types "
    "FROM each";

/* Grouped and fused products rightly vary, with their experts' load and with their peers. */
static const char gemm_sql[] =
    ", shapes AS (SELECT profile, rank, who, span, type, input_shapes, total(count) AS calls, "
    "  total(total_ns) AS time, total(squares) AS squares, min(min_ns) AS least, max(max_ns) AS most "
    "  FROM kernels WHERE input_shapes IS NOT NULL AND (type LIKE 'MatMul%' OR type LIKE 'Gemm%' OR "
    "  type LIKE '%BatchMatMul%') AND type NOT LIKE '%Reduce%' AND type NOT LIKE '%All%' "
    "  GROUP BY profile, type, input_shapes, input_types, input_formats HAVING calls >= 10), "
    "judged AS (SELECT *, iif(calls * squares >= (1 + 0.25 * 0.25) * time * time, time - calls * least, 0) "
    "  AS extra FROM shapes), "
    "each AS (SELECT *, total(extra) AS lost, max(extra) FROM judged GROUP BY profile) "
    "SELECT lost >= 0.03 * span, lost, "
    "  printf('On %s, %.80s takes from %.0f to %.0f µs for the same shapes.', who, type, least / 1e3, "
    "  most / 1e3), rank, type AS operator, input_shapes, calls, lost / span AS time_share, "
    "  0.03 AS threshold FROM each ORDER BY lost / span DESC";

/* A rank that is slow in its other kernels too has another trouble. */
static const char experts_sql[] =
    ", each AS (SELECT rank, who, span, total(iif(is_expert, total_ns, 0)) AS experts, "
    "  total(iif(is_expert, 0, total_ns)) AS others FROM (SELECT *, type LIKE 'GroupedMatmul%' "
    "  AS is_expert FROM kernels WHERE type NOT LIKE 'MoeDistribute%') GROUP BY profile HAVING experts), "
    "mean AS (SELECT avg(experts) AS usual, avg(others) AS usual_others FROM each GROUP BY NULL HAVING count(*) > 1) "
    "SELECT experts >= 1.3 * usual AND others < 1.15 * usual_others, experts - usual, "
    "  printf('The experts on %s take %.1f times the mean of all ranks.', who, experts / usual), "
    "  rank, experts / usual AS time_over_mean, 1.3 AS threshold FROM each, mean ORDER BY experts DESC";

/* Small transfers are slow on any link, so a link is held against those that moved about as much. */
static const char links_sql[] =
    ", pairs AS (SELECT group_id, from_member, to_member, link, span, total(bytes) AS bytes, "
    "  total(duration_ns) AS time FROM matrix_rows JOIN ranks USING (profile) "
    "  WHERE from_member != to_member GROUP BY profile, 1, 2, 3, 4 HAVING total(bytes) > 0 AND time > 0), "
    "each AS (SELECT *, bytes / time AS speed, max(bytes / time) OVER kin AS best, "
    "  count(*) OVER kin AS links, avg(bytes) OVER kin AS usual FROM pairs "
    "  WINDOW kin AS (PARTITION BY group_id, link)), "
    "worst AS (SELECT *, time - bytes / best AS lost FROM each WHERE links > 1 AND bytes >= usual / 2 "
    "  ORDER BY lost DESC LIMIT 1) "
    "SELECT speed <= 0.8 * best AND lost >= 0.01 * span, lost, "
    "  printf('The %.20s link from member %d to %d of a group moves %.1f GB/s, and the best %.1f.', "
    "  link, from_member, to_member, speed, best), link, speed AS gb_per_s, best AS best_gb_per_s, "
    "  0.8 AS threshold, group_id, "
    "  (SELECT rank FROM group_members m WHERE m.group_id = w.group_id AND member = from_member) AS from_rank, "
    "  (SELECT rank FROM group_members m WHERE m.group_id = w.group_id AND member = to_member) AS to_rank "
    "FROM worst w";

/*
 * The next two rules read about 50,000 rows, and at least 2,000 of each rank: every so many blocks
 * of its rows, which stand for all of them. `counts` is a query for `profile` and `all_rows`.
 */
#define SAMPLING(counts) \
    "quota AS MATERIALIZED (SELECT max(50000 / max(count(*), 1), 2000) AS quota FROM ranks), " \
    "sampling AS MATERIALIZED (SELECT profile, all_rows, quota / 8 AS block, " \
    "  wanted - wanted % min(wanted) OVER () AS stride FROM " \
    "  (SELECT *, (all_rows + quota - 1) / quota AS wanted FROM (" counts "), quota)), "
/* Every stride is a multiple of the least, so most rows are passed over before any join. */
#define IS_SAMPLED(row) \
    row " / (SELECT block FROM sampling) % (SELECT min(stride) FROM sampling) = 0 AND " \
    row " / block % stride = 0"
#define WEIGHTS \
    "weights AS MATERIALIZED (SELECT profile, 1.0 * all_rows / read_rows AS weight FROM " \
    "  (SELECT profile, count(*) AS read_rows FROM sample GROUP BY 1) JOIN sampling USING (profile)), "

/* A copy is in a run if it is one of four that follow each other within 50 µs. */
static const char copies_sql[] =
    ", streams AS MATERIALIZED (SELECT id, profile FROM tracks JOIN ranks USING (profile) "
    "  WHERE layer = 'hardware' AND format != 'mspti'), "
    "every AS MATERIALIZED (SELECT s.rowid AS place, profile, track, start_ns, duration_ns "
    "  FROM slice_rows s CROSS JOIN streams ON id = track "
    "  WHERE track BETWEEN (SELECT min(id) FROM streams) AND (SELECT max(id) FROM streams) " /* a quick sieve */
    "  AND label IN (SELECT id FROM slice_labels WHERE name LIKE '%memcpy%')), "
    SAMPLING("SELECT profile, count(*) AS all_rows FROM every GROUP BY 1")
    "sample AS MATERIALIZED (SELECT every.* FROM every CROSS JOIN sampling USING (profile) "
    "  WHERE " IS_SAMPLED("place") "), "
    WEIGHTS
    "copies AS MATERIALIZED (SELECT track, start_ns, duration_ns, coalesce(start_ns - lag(start_ns + duration_ns) "
    "  OVER (PARTITION BY track ORDER BY start_ns) > 50000, 1) AS is_first FROM sample), "
    "runs AS (SELECT track, count(*) AS copies, total(duration_ns) AS time FROM (SELECT *, "
    "  sum(is_first) OVER (ORDER BY track, start_ns) AS run FROM copies) GROUP BY run HAVING count(*) >= 4), "
    "each AS (SELECT rank, who, span, round(count(copies) * coalesce(weight, 1)) AS runs, max(copies) AS longest, "
    "  total(time) * coalesce(weight, 1) AS lost FROM streams JOIN ranks USING (profile) "
    "  LEFT JOIN weights USING (profile) LEFT JOIN runs ON track = id GROUP BY profile) "
    "SELECT lost >= 0.05 * span, lost, printf('Runs of up to %d copies take %.0f %% of the time on %s.', "
    "  longest, 100 * lost / span, who), rank, runs, longest AS longest_run, lost / span AS time_share, "
    "  0.05 AS threshold FROM each ORDER BY lost / span DESC";

/* Two kernels that keep following each other, and are together busy for under 40 % of their span. */
static const char fusion_sql[] =
    ", " SAMPLING("SELECT profile, sum(count) AS all_rows FROM operator_kinds JOIN ranks USING (profile) GROUP BY 1")
    "sample AS MATERIALIZED (SELECT o.id, profile, kind, start_ns, duration_ns, "
    "  iif(stride > 1, o.id / block, 0) AS part FROM operator_rows o "
    "  CROSS JOIN operator_kinds k ON k.id = kind CROSS JOIN sampling USING (profile) "
    "  WHERE " IS_SAMPLED("o.id") "), "
    WEIGHTS
    "pairs AS (SELECT kind, duration_ns, lead(id) OVER next AS next_id, "
    "  max(start_ns + duration_ns) OVER next AS end_ns FROM sample "
    "  WINDOW next AS (PARTITION BY profile, part ORDER BY start_ns ROWS UNBOUNDED PRECEDING)), "
    "gaps AS (SELECT p.kind, n.kind AS next_kind, n.start_ns - end_ns AS gap, "
    "  p.duration_ns + n.duration_ns AS busy FROM pairs p CROSS JOIN operator_rows n ON n.id = next_id), "
    "kinds AS (SELECT kind, next_kind, total(is_idle) AS times, total(is_idle * gap) AS lost "
    "  FROM (SELECT *, busy < 0.4 * (busy + gap) AND gap < 1e6 AS is_idle FROM gaps) GROUP BY 1, 2), "
    "each AS (SELECT a.profile, coalesce(a.type, a.name) AS first, coalesce(b.type, b.name) AS second, "
    "  total(times) AS seen, round(total(times) * weight) AS times, total(lost) * weight AS lost FROM kinds "
    "  CROSS JOIN operator_kinds a ON a.id = kind CROSS JOIN operator_kinds b ON b.id = next_kind "
    "  CROSS JOIN weights w ON w.profile = a.profile "
    "  WHERE a.activity = 'computing' AND b.activity = 'computing' GROUP BY 1, 2, 3) "
    "SELECT seen > 5 AND lost >= 0.01 * span, lost, "
    "  printf('%.80s is followed by %.80s %d times, with more gap than work.', first, second, times), "
    "  rank, first, second, times, lost / span AS time_share, 0.01 AS threshold "
    "FROM each JOIN ranks USING (profile) ORDER BY 1 DESC, lost DESC";

static const char range_sql[] =
    "SELECT coalesce(min(start_ns), 0), CAST(max(span) AS INTEGER) FROM ranks GROUP BY NULL";

static const char hidden_sql[] =
    "SELECT 1 FROM warnings CROSS JOIN ranks WHERE code = 'hidden_collectives' AND format = 'mspti'";
// clang-format on

/* The statement at its first row, or NULL. A profile without an agent is the first replica's. */
static sqlite3_stmt *query(struct evaluation *evaluation, const char *sql)
{
    const struct deployment *deployment = evaluation->deployment;
    int instance = evaluation->replica->instance;
    AUTO_FREE char *whole = text_format("%s%s", WITH_RANKS, sql);
    AUTO_STATEMENT row = NULL;
    int r = whole ? session_prepare(deployment->session, &row, whole, evaluation->error)
                  : error_no_memory(evaluation->error);

    if (r >= 0) {
        sqlite3_bind_int64(row, 1,
                           instance < 0 ? 0 : deployment->workload->instances.items[instance].id);
        sqlite3_bind_int(row, 2, evaluation->replica == deployment->replicas.items);
        r = session_step(deployment->session, row, evaluation->error);
    }
    evaluation->failure = MIN(evaluation->failure, r);
    return r > 0 ? TAKE(row) : NULL;
}

/* The loss is spread evenly over the capture. With no request in that, it is its own cost. */
static struct cost cost_over(struct evaluation *evaluation, double lost_ns, int64_t start_ns,
                             int64_t span_ns)
{
    int64_t end_ns = start_ns + span_ns;

    VECTOR_FOREACH (step, &evaluation->replica->steps)
        evaluation_lose(evaluation, step,
                        ratio(lost_ns, (double)span_ns) *
                            (double)overlap_ns(step->from_ns, step->end_ns, start_ns, end_ns));

    struct cost cost = evaluation_cost(evaluation, PAID_BY_ALL);
    if (cost.requests > 0)
        return cost;
    return (struct cost){ .running_ms = ms(lost_ns),
                          .worst_ms = ms(lost_ns),
                          .lost_ms = ms(lost_ns),
                          .start_ns = start_ns,
                          .end_ns = end_ns,
                          .has_range = true };
}

static const char *check_query(struct evaluation *evaluation)
{
    const struct rule *rule = evaluation->rule;
    bool applies =
        evaluation->deployment->has_profiles && evaluation_is_first_of_instance(evaluation);
    AUTO_STATEMENT range = applies ? query(evaluation, range_sql) : NULL;
    AUTO_STATEMENT hidden =
        range && rule->query.needs_collectives ? query(evaluation, hidden_sql) : NULL;
    AUTO_STATEMENT row = range && !hidden ? query(evaluation, rule->query.sql) : NULL;
    struct evidence evidence[EVIDENCE_MAX + 1] = { 0 };

    if (hidden)
        return "the collectives inside graphs were not recorded";
    if (!row)
        return range ? rule->query.lacks : "the session has no NPU operators";
    if (!sqlite3_column_int(row, 0))
        return CHECKED;
    for (int i = 0; i < MIN(sqlite3_column_count(row) - FIRST_EVIDENCE, EVIDENCE_MAX); i++) {
        bool is_text = sqlite3_column_type(row, FIRST_EVIDENCE + i) == SQLITE_TEXT;

        evidence[i] = (struct evidence){ sqlite3_column_name(row, FIRST_EVIDENCE + i),
                                         row_real(row, FIRST_EVIDENCE + i),
                                         is_text ? row_json(row, FIRST_EVIDENCE + i) : NULL };
    }
    report(evaluation, rule->query.is_hint ? SEVERITY_INFO : SEVERITY_WARNING,
           cost_over(evaluation, fmax(row_real(row, 1), 0), time_or(row_time(range, 0), 0),
                     MAX(row_time(range, 1), 0)),
           evidence, "%s", row_text(row, 2) ?: "");
    return CHECKED;
}

#define NEEDS_LEVEL_1 "operator types need Level1 or more"
#define USE_AIV                                                                     \
    {                                                                               \
        ANY_ENGINE, "Set HCCL_OP_EXPANSION_MODE=AIV", "!HCCL_OP_EXPANSION_MODE=AIV" \
    }
#define COMM_BOUND(parallelism, ...)                                      \
    {                                                                     \
        "comm_bound", check_query,                                        \
            .query = { COMMUNICATION_SQL(parallelism),                    \
                       "one rank cannot tell communication from waiting", \
                       .needs_collectives = true },                       \
            .explains = SLOWS_ALL, .remedies = REMEDIES(__VA_ARGS__)      \
    }

const struct rule operator_rules[] = {
    { "host_bound", check_query,
      .query = { idle_sql, "no operator was traced to a batch", .needs_collectives = true },
      .explains = SLOWS_ALL " fusion_candidate", .remedies = host_bound_remedies },
    { "slow_rank", check_query,
      .query = { straggler_sql, "no two ranks share 10 collectives", .needs_collectives = true },
      .explains = SLOWS_ALL " peer_wait", .remedies = slow_rank_remedies },
    COMM_BOUND("'tensor'", USE_AIV,
               { ANY_ENGINE,
                 "Use less tensor and more data parallelism, and keep tensor parallelism within "
                 "one node",
                 "!tensor_parallel_size=1 !tp_size=1" }),
    COMM_BOUND("'expert'", USE_AIV,
               { ANY_ENGINE, "Most of it is the experts' all-to-all: spread the experts over "
                             "fewer ranks, or keep those within one node" }),
    COMM_BOUND("'pipeline'",
               { ANY_ENGINE, "Most of it is pipeline stages waiting for each other: keep more "
                             "requests in flight, even out the stages' layers, or use fewer "
                             "stages" }),
    COMM_BOUND("NULL", USE_AIV, { ANY_ENGINE, "Keep each group of ranks within one node" }),
    { "peer_wait", check_query,
      .query = { peer_wait_sql, "no fused communication kernel with known shapes ran 10 times" },
      .explains = SLOWS_ALL,
      .remedies = REMEDIES(
          { ANY_ENGINE, "Capture every rank and look at the one that waits least: the others wait "
                        "for its host, its larger batch or its busier experts" }) },
    { "aicpu_fallback", check_query, .query = { ai_cpu_sql, NEEDS_LEVEL_1 }, .explains = SLOWS_ALL,
      .remedies = REMEDIES({ ANY_ENGINE, "Give that operator a data type that the AI Core "
                                         "supports, replace it, or upgrade CANN" }) },
    { "format_conversion", check_query, .query = { conversion_sql, NEEDS_LEVEL_1 },
      .explains = SLOWS_ALL,
      .remedies = REMEDIES(
          { ANY_ENGINE,
            "Keep weights and activations in the type and format that their operators take" }) },
    { "unstable_gemm", check_query,
      .query = { gemm_sql, "no matrix product with known shapes ran 10 times" },
      .explains = SLOWS_ALL,
      .remedies =
          REMEDIES({ ANY_ENGINE, "Look at what runs beside the slow calls: communication and "
                                 "copies share the memory's bandwidth. Check the clock too" }) },
    { "expert_imbalance", check_query, .query = { experts_sql, "no two ranks ran experts" },
      .explains = SLOWS_ALL " slow_rank comm_bound peer_wait",
      .remedies = REMEDIES({ VLLM, "Turn on --enable-eplb",
                             "enable_eplb=false !additional_config~dynamic_eplb\":?true" },
                           { SGLANG, "Turn on --enable-eplb", "enable_eplb=false" },
                           { ANY_ENGINE, "Spread the busiest experts over more ranks" }) },
    { "slow_link", check_query, .query = { links_sql, "no two links of one kind were measured" },
      .explains = SLOWS_ALL " slow_rank comm_bound",
      .remedies =
          REMEDIES({ ANY_ENGINE,
                     "Check that link's state, lanes and error counts, and what else uses it" }) },
    { "copy_runs", check_query,
      .query = { copies_sql, "the capture has no timeline of the device's copies" },
      .explains = SLOWS_ALL " host_bound",
      .remedies = REMEDIES({ ANY_ENGINE, "Join small copies into one, from pinned memory, or keep "
                                         "those tensors on the device" }) },
    { "fusion_candidate", check_query,
      .query = { fusion_sql, "the capture has no kernels", .is_hint = true,
                 .needs_collectives = true },
      .remedies =
          REMEDIES({ ANY_ENGINE, "Use a fused operator for the two, or run them in a graph" }) },
    { 0 },
};
