/* What the connected agents say of themselves. */
#include "base/text.h"
#include "cli/doctor/checks.h"
#include "cli/doctor/remedies.h"

struct survey {
    size_t agents;
    json_t *said; /* an instance's ranks all have the same trouble, which is told once */
};

typedef void agent_check(struct exam *exam, struct survey *survey, const json_t *agent);

static bool is_news(struct exam *exam, struct survey *survey, const json_t *agent, const char *what)
{
    const char *key = exam_text(exam, "%s\n%s\n%s\n%s", params_text(agent, "instance", ""),
                                params_text(json_object_get(agent, "facts"), "instance_id", ""),
                                params_text(agent, "container", ""), what);

    return !json_object_get(survey->said, key) &&
           json_object_set_new(survey->said, key, json_true()) == 0;
}

static void survey_agents(struct exam *exam, agent_check *check, const char *if_well)
{
    json_auto_t *said = json_object();
    struct survey survey = { .said = said };

    for (size_t i = 0; i < json_array_size(exam->input->agents); i++) {
        const json_t *agent = json_array_get(exam->input->agents, i);

        exam->pid = (pid_t)params_integer(agent, "pid", 0);
        if (!exam_covers(exam, exam->pid))
            continue;
        survey.agents++;
        check(exam, &survey, agent);
    }
    exam->pid = 0;
    if (survey.agents && !json_object_size(said))
        conclude(exam, CHECK_OK, NULL, "%s", if_well);
}

/* The kernel gives 0 for a process that is outside the daemon's pid namespace. */
void check_agent_pids(struct exam *exam)
{
    size_t unseen = 0;

    for (size_t i = 0; i < json_array_size(exam->input->agents); i++)
        unseen += !params_integer(json_array_get(exam->input->agents, i), "pid", 0);
    if (unseen)
        conclude(exam, CHECK_FAILED, "docker run --pid host ...  # in a pod, hostPID: true",
                 "the daemon is outside the host's pid namespace, so it has no pid, container or "
                 "CPU use for %zu of its agents",
                 unseen);
}

static void compare_version(struct exam *exam, struct survey *survey, const json_t *agent)
{
    const char *its = params_text(json_object_get(agent, "facts"), "agent_version", "");
    const char *daemons = params_text(exam->input->status, "version", "");

    if (text_equal(its, daemons) || !is_news(exam, survey, agent, its))
        return;
    conclude(exam, CHECK_WARNING,
             strverscmp(its, daemons) < 0 ? remedy_restart_engine(exam, exam->pid)
                                          : remedy_restart_daemon(exam),
             "the agent of %s (pid %d) is %s, and the daemon is %s",
             params_text(agent, "instance", "unnamed"), exam->pid,
             its[0] ? its : "of no stated version", daemons);
}

void check_agent_versions(struct exam *exam)
{
    survey_agents(exam, compare_version, "every agent has the daemon's version");
}

static const char *remedy_hooks(struct exam *exam, const json_t *facts)
{
    const char *engine = params_text(facts, "engine", "");
    const char *variable = text_equal(engine, "vllm")     ? "VLLM_VERSION"
                           : text_equal(engine, "sglang") ? "NPUPROF_SGLANG_VERSION"
                                                          : NULL;

    if (!variable)
        return remedy_restart_engine(exam, exam->pid);
    return exam_text(exam,
                     "export %s=...  # if the build misstates its release; else upgrade npuprof",
                     variable);
}

static void read_warnings(struct exam *exam, struct survey *survey, const json_t *agent)
{
    json_t *facts = json_object_get(agent, "facts"), *value;
    const char *key;

    json_object_foreach (facts, key, value) {
        bool is_about_hooks = text_after(key, "warning.hook.") ||
                              text_equal(key, "warning.version") ||
                              text_equal(key, "warning.plugin");

        if (is_about_hooks && is_news(exam, survey, agent, key))
            conclude(exam, CHECK_WARNING, remedy_hooks(exam, facts), "%s (pid %d, %s %s): %s",
                     params_text(agent, "instance", "unnamed"), exam->pid,
                     params_text(facts, "engine", "engine"),
                     params_text(facts, "engine_version", "of no stated version"),
                     json_string_value(value) ?: "");
    }
}

void check_hooks(struct exam *exam)
{
    survey_agents(exam, read_warnings, "no agent misses a hook in its engine");
}
