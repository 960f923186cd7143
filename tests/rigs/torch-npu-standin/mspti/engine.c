/*
 * kernel-engine RANK RANKS: one rank of an engine in C, on the stand-in device. Rank 0 also
 * schedules. For each line "STEPS LAYERS KERNEL_NS HOST_NS" on its input it runs so many steps, and
 * then prints "done". A layer is 9 kernels and an all-reduce, and each tenth step is a prefill,
 * whose kernels take twice as long. The host sleeps HOST_NS before each step, and is otherwise one
 * step ahead of the device. $COLLECTIVE gives the all-reduce another name, and $EARLY_NS makes the
 * last rank report its device's times that much too early.
 */
#include <stdio.h>
#include <stdlib.h>

#include "npuprof.h"
#include "runtime.h"

#define HASH "_233851a3505389e43928a8bba133a74d_high_performance_210000000"

static const char *const layer[] = {
    "RmsNorm" HASH,  "MatMulV2" HASH, "aclnnCos_CosAiCore_Cos", "FusedInferAttentionScore" HASH,
    "MatMulV2" HASH, "Add" HASH,      "MatMulV3" HASH,          "SwiGlu" HASH,
    "MatMulV3" HASH,
};
#define KERNELS (sizeof(layer) / sizeof(*layer))

static struct {
    int rank, ranks;
    uint32_t names[KERNELS], all_reduce, group;
    uint16_t stream;
    uint64_t steps;
    int64_t early_ns;
} self;

struct step {
    struct npuprof_step times;
    uint64_t batch;
    uint32_t first_task, last_task;
};

static uint64_t begin_batch(bool is_prefill)
{
    struct npuprof_member member = { "r", 1, is_prefill ? 128 : 1, 128, is_prefill };
    struct npuprof_batch batch = NPUPROF_BATCH_INIT;

    batch.engine_step = self.steps;
    return npuprof_batch_begin(&batch, &member, 1);
}

static void launch(struct step *step, struct standin_task task)
{
    task.device = self.rank;
    task.stream = self.stream;
    task.step = self.steps;
    step->last_task = standin_append(task, 0, 0);
    step->first_task = step->first_task ?: step->last_task;
}

static struct step launch_step(long layers, int64_t kernel_ns, int64_t host_ns)
{
    bool is_prefill = self.steps++ % 10 == 0;
    struct step step = { NPUPROF_STEP_INIT, self.rank == 0 ? begin_batch(is_prefill) : 0 };

    step.times.engine_step = self.steps;
    npuprof_step_begin(&step.times);
    standin_sleep_until(standin_now_ns() + host_ns);
    for (long i = 0; i < layers; i++) {
        for (size_t j = 0; j < KERNELS; j++)
            launch(&step, (struct standin_task){ .duration_ns = kernel_ns << is_prefill,
                                                 .name = self.names[j] });
        launch(&step, (struct standin_task){ .duration_ns = 5000,
                                             .elements = is_prefill ? 128 * 4096 : 4096,
                                             .name = self.all_reduce,
                                             .group = self.group,
                                             .group_size = self.ranks,
                                             .kind = STANDIN_COLLECTIVE });
    }
    npuprof_step_end(&step.times);
    return step;
}

static void finish_step(struct step *step)
{
    if (!step->last_task)
        return;
    standin_await(step->last_task);
    step->times.device_start_ns = standin_task_at(step->first_task).start_ns - self.early_ns;
    step->times.device_end_ns = standin_task_at(step->last_task).end_ns - self.early_ns;
    npuprof_step_record(&step->times);
    if (step->batch)
        npuprof_batch_end(step->batch, 0, NPUPROF_UNKNOWN);
    *step = (struct step){ 0 };
}

static void run(char *line)
{
    long steps = strtol(line, &line, 10), layers = strtol(line, &line, 10);
    int64_t kernel_ns = strtol(line, &line, 10), host_ns = strtol(line, &line, 10);
    struct step earlier = { 0 };

    for (long i = 0; i < steps; i++) {
        if (host_ns)
            finish_step(&earlier);

        struct step step = launch_step(layers, kernel_ns, host_ns);
        finish_step(&earlier);
        earlier = step;
    }
    finish_step(&earlier);
}

int main(int count, char **arguments)
{
    struct npuprof_options options = NPUPROF_OPTIONS_INIT;
    char line[128];

    if (count != 3)
        return 2;
    self.rank = options.rank = (int)strtol(arguments[1], NULL, 10);
    self.ranks = (int)strtol(arguments[2], NULL, 10);
    options.instance = options.instance_id = "model";
    options.role = self.rank == 0 ? "scheduler+worker" : "worker";
    for (size_t i = 0; i < KERNELS; i++)
        self.names[i] = standin_intern(layer[i]);
    if (self.rank == self.ranks - 1)
        self.early_ns = strtol(getenv("EARLY_NS") ?: "0", NULL, 10);
    self.stream = standin_add_stream();
    self.all_reduce = standin_intern(getenv("COLLECTIVE") ?: "hcom_allReduce_");
    self.group = standin_intern("group_name_0");
    if (aclrtSetDevice(self.rank) != 0 || npuprof_open(&options) < 0)
        return 1;
    while (fgets(line, sizeof(line), stdin)) {
        run(line);
        puts("done");
        fflush(stdout);
    }
    return 0;
}
