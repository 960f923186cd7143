/* The readers of operator profiles, and then all that is made from what they stored. */
#include "fuzz.h"
#include "import/operators/operators.h"
#include "output/product.h"
#include "session/writer.h"

#include <sys/stat.h>

/* An input's first byte picks the file that the rest of it is. */
static const char *const names[] = {
    "trace_view.json",    "kernel_details.csv",        "ascend_pytorch_profiler.db",
    "communication.json", "communication_matrix.json", "analysis.db",
    "memory_record.csv",  "step_trace_time.csv",       "profiler_metadata.json",
};

#define KERNELS "Name,Start Time(us),Duration(us)\nhcom_send,5,1\nmm,1,2\n"

static void write_file(const char *path, const void *bytes, size_t size)
{
    AUTO_FCLOSE FILE *out = fopen(path, "we");

    REQUIRE(out && fwrite(bytes, 1, size, out) == size);
}

static void make_session(const char *path)
{
    AUTO(writer) writer = NULL;
    struct error error;

    unlink(path);
    REQUIRE(writer_new(&writer, path, "id", &error) == 0 && writer_finish(writer, &error) == 0);
}

/* What was imported must never read as damaged. */
static void make_products(const char *path)
{
    static const char *const wanted[] = { "operators", "trace_view.json", "step_trace_time.csv" };
    AUTO_FCLOSE FILE *out = fopen("/dev/null", "we");
    AUTO(session) session = NULL;
    struct error error;

    REQUIRE(session_open(&session, path, &error) == 0);
    for (size_t i = 0; i < LENGTH(wanted); i++)
        REQUIRE(product_find(wanted[i])->write(session, NULL, out, &error) >= 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;

    size_t choice = data[0] % LENGTH(names);
    AUTO_FREE char *folder = scratch_path("profile"), *session = scratch_path("operators.db");
    AUTO_FREE char *file = text_format("%s/%s", folder, names[choice]);
    AUTO_FREE char *kernels = text_format("%s/kernel_details.csv", folder);
    struct error error;

    mkdir(folder, 0700);
    if (choice > 2)
        write_file(kernels, KERNELS, strlen(KERNELS));
    write_file(file, data + 1, size - 1);
    make_session(session);

    int r = operators_import(&(struct operator_import){ folder, session, .is_whole_session = true },
                             &error);
    require_explained(r, &error);
    REQUIRE(r == 0 || r == -EBADMSG);
    if (r == 0)
        make_products(session);
    unlink(file);
    unlink(kernels);
    return 0;
}
