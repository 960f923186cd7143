#include "collect/agents/host_tids.h"

#include <dirent.h>

#include "base/proc.h"

static void renumber(struct writer *writer, struct source *source, pid_t inner_tid, pid_t tid)
{
    size_t kept = 0;

    VECTOR_FOREACH (thread, &source->inner_threads) {
        if (thread->tid == (uint32_t)inner_tid)
            writer_put(writer, "UPDATE threads SET tid = ? WHERE id = ?", INTEGER(tid),
                       INTEGER(thread->row));
        else
            source->inner_threads.items[kept++] = *thread;
    }
    source->inner_threads.count = kept;
}

static void renumber_running(struct writer *writer, struct source *source)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/task", source->pid);

    DIR *tasks = opendir(path);
    if (!tasks)
        return;
    for (struct dirent *entry; source->inner_threads.count && (entry = readdir(tasks));) {
        pid_t tid = (pid_t)strtol(entry->d_name, NULL, 10), inner_tid;
        AUTO_FREE char *status = tid ? proc_read(tid, "status", NULL) : NULL;

        if (proc_nesting(status, &inner_tid))
            renumber(writer, source, inner_tid, tid);
    }
    closedir(tasks);
}

void host_tids_apply(struct sources *sources)
{
    VECTOR_FOREACH (each, &sources->all) {
        struct source *source = *each;

        if (!source->inner_threads.count)
            continue;
        renumber(sources->writer, source, (pid_t)facts_number(source->facts, "container.pid"),
                 source->pid);
        renumber_running(sources->writer, source);
        if (source->inner_threads.count)
            writer_warn(sources->writer, "inner_tids",
                        "threads of pid %d ended before they could be looked up, so they keep "
                        "their container's thread ids",
                        source->pid);
        source->inner_threads.count = 0;
    }
}
