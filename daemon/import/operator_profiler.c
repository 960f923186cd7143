/* The output of torch_npu.profiler, msprof and torch.profiler. */
#include "import/import.h"

#include "import/operators/operators.h"
#include "import/operators/vendor.h"

#define BAR "##############################"

struct bar {
    const struct import *import;
    int percent;
};

static bool probe(const char *path)
{
    CLEANUP(outputs_clear) struct outputs outputs = { 0 };
    struct error unused;

    return outputs_find(&outputs, path, &unused) >= 0 && outputs.all.count > 0;
}

static int parse_raw_outputs(const struct import *import, struct error *error)
{
    CLEANUP(outputs_clear) struct outputs outputs = { 0 };
    int r = outputs_find(&outputs, import->path, error);

    VECTOR_FOREACH (output, &outputs.all)
        if (output->is_raw && !output->failure)
            vendor_parse(output);
    return r;
}

static bool draw_bar(void *context, double done)
{
    struct bar *bar = context;
    int percent = (int)(done * 100), width = sizeof(BAR) - 1;

    if (percent != bar->percent)
        bar->import->progress("Importing [%-*.*s] %d %%", width, (int)(done * width), BAR, percent);
    bar->percent = percent;
    return true;
}

static int write_empty_session(const struct import *import, struct error *error)
{
    AUTO(recording) recording = NULL;
    int r = import_begin(&recording, import, "operator_profiler", 0, error);

    return r ?: import_finish(recording, 0, error);
}

static int run(const struct import *import, struct error *error)
{
    struct bar bar = { import, -1 };
    struct operator_import operators = { import->path, import->output, .is_whole_session = true,
                                         .progress = draw_bar, .context = &bar };

    int r = parse_raw_outputs(import, error);
    r = r ?: write_empty_session(import, error);
    r = r ?: operators_import(&operators, error);
    return r ?: import_rename(import, error);
}

const struct importer importer_operator_profiler = {
    .name = "torch_npu, msprof and PyTorch",
    .looks_for = "*_ascend_pt and PROF_* folders, kernel_details.csv and *.pt.trace.json",
    .probe = probe,
    .run = run,
};
