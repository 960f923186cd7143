#include "import/operators/vendor.h"

#include <sys/wait.h>

#include "base/parse/strview.h"
#include "base/program.h"
#include "base/text.h"

#define IN_TOOLKIT "/tools/profiler/bin/msprof"

char *shell_quote(const char *text)
{
    char *quoted = malloc(4 * strlen(text) + 3), *end = quoted;

    if (!quoted)
        return NULL;
    for (*end++ = '\''; *text; text++)
        end = *text == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, text, 1);
    stpcpy(end, "'");
    return quoted;
}

static char *find_program(struct strview folder, const char *rest)
{
    AUTO_FREE char *path = text_format("%.*s%s", (int)folder.size, folder.bytes ?: "", rest);

    return folder.size && path && access(path, X_OK) == 0 ? TAKE(path) : NULL;
}

char *vendor_find_msprof(void)
{
    const char *toolkits[] = { getenv("ASCEND_TOOLKIT_HOME"), getenv("ASCEND_HOME_PATH"),
                               "/usr/local/Ascend/cann",
                               "/usr/local/Ascend/ascend-toolkit/latest" };
    char *path = NULL;

    for (struct strview folders = strview_of(getenv("PATH")); !path && folders.size;)
        path = find_program(strview_split(&folders, ':'), "/msprof");
    for (size_t i = 0; !path && i < LENGTH(toolkits); i++)
        path = find_program(strview_of(toolkits[i]), IN_TOOLKIT);
    return path;
}

static bool run(char *const *arguments, bool is_quiet)
{
    struct program program = { arguments, .prints_to_stderr = true, PROGRAM_NO_INPUT, is_quiet };
    int status = -1;
    pid_t pid;

    if (program_start(&program, NULL, &pid) == 0)
        waitpid(pid, &status, 0);
    return status == 0;
}

/* With -c, Python would import from the current folder, which may be the capture's. */
#define PRELUDE "import sys; sys.path = [p for p in sys.path if p]; "

static void parse_with_torch_npu(char *folder)
{
    char probe[] = PRELUDE "import importlib.util as u; sys.exit(not u.find_spec('torch_npu'))";
    char analyse[] = PRELUDE VENDOR_ANALYSE;

    if (run((char *[]){ "python3", "-c", probe, NULL }, true))
        run((char *[]){ "python3", "-c", analyse, folder, NULL }, false);
}

void vendor_parse(const struct output *output)
{
    AUTO_FREE char *msprof = vendor_find_msprof();
    AUTO_FREE char *option = text_format("--output=%s", output->path);

    if (!text_equal(output->format, "msprof"))
        parse_with_torch_npu(output->path);
    else if (msprof && option)
        run((char *[]){ msprof, "--export=on", option, NULL }, false);
}
