#include "images/programs/assembler.h"

#include "cow-store/base/text.h"
#include "images/programs/program.h"
#include "images/programs/tool.h"

typedef struct {
    Task *task;
    GError *failure;
} Listener;

static void take_line(const char *line, void *data)
{
    Listener *listener = data;
    char *rest;
    if (g_str_has_prefix(line, ASSEMBLE_PROGRESS)) {
        uint64_t done = g_ascii_strtoull(line + strlen(ASSEMBLE_PROGRESS), &rest, 10);
        uint64_t total = g_ascii_strtoull(rest, &rest, 10);
        task_report(listener->task, rest + strspn(rest, " "), done, total);
    } else if (g_str_has_prefix(line, ASSEMBLE_FAILURE) && !listener->failure) {
        uint64_t code = g_ascii_strtoull(line + strlen(ASSEMBLE_FAILURE), &rest, 10);
        rest += strspn(rest, " ");
        g_autofree char *message = text_escape(rest, strlen(rest));
        fail(&listener->failure, code < TINE_ERROR_CANCELLED ? (TineError)code : TINE_ERROR_FAILED,
             "%s", message);
    }
}

bool assemble_run(const ImageBuildOptions *options, const char *const *arguments, int input_fd,
                  Task *task, GError **error)
{
    g_autofree char *program = program_find_own(ASSEMBLE_PROGRAM, error);
    if (!program)
        return false;
    g_autofree char *uid = g_strdup_printf("--uid=%u", options->uid);
    g_autofree char *gid = g_strdup_printf("--gid=%u", options->gid);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, program, uid, gid, options->kvm ? "--kvm" : NULL, NULL);
    g_strv_builder_addv(builder, (const char **)arguments);
    g_auto(GStrv) argv = g_strv_builder_end(builder);

    Listener listener = {.task = task};
    Tool tool = {
        .name = ASSEMBLE_PROGRAM,
        .argv = (const char *const *)argv,
        .directory = options->directory,
        .input_fd = input_fd,
        .cleans_up = true,
        .on_line = take_line,
        .data = &listener,
    };
    bool succeeded = tool_run(&tool, task, error);
    g_autoptr(GError) failure = listener.failure;
    if (!succeeded && failure && task_check(task, NULL)) {
        g_clear_error(error);
        g_propagate_error(error, g_steal_pointer(&failure));
    }
    return succeeded;
}

bool appliance_check_host(GError **error)
{
    if (!program_check("supermin", "supermin", error) ||
        !program_check("qemu-system-x86_64", "qemu-system-x86", error) ||
        !program_check("qemu-img", "qemu-utils", error))
        return false;
    /* supermin 5.2 copies this folder's mode, even when the modules come from elsewhere. */
    return g_file_test("/lib/modules", G_FILE_TEST_IS_DIR) ||
           fail(error, TINE_ERROR_WRONG_STATE,
                "libguestfs needs the folder /lib/modules, even if empty; make it as root");
}
