/* export, import and verify. */
#include "cow-store/base/scope.h"
#include "grpc-api/clients/cli/bundle/contents.h"
#include "grpc-api/clients/cli/output/result.h"
#include "grpc-api/clients/cli/streams/output-file.h"
#include "grpc-api/clients/cli/streams/upload.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/progress.h"
#include "grpc-api/clients/common/output/text.h"
#include "images/programs/program.h"

#define BUNDLES (&tine__v1__bundles__descriptor)
#define OPTION_EXPECT OPTION("expect", 0, "HASH", "Refuse any other root hash", hash_check)

enum {
    HASH_DIGITS = 64
};

static bool hash_check(const char *text, uint64_t *unused, GError **error)
{
    return (strlen(text) == HASH_DIGITS && strspn(text, "0123456789abcdefABCDEF") == HASH_DIGITS) ||
           fail(error, TINE_ERROR_INVALID, "a root hash has %d hexadecimal digits", HASH_DIGITS);
}

typedef struct {
    const char *path;
    OutputFile *file; /* opened by the first piece, so that a refusal leaves it alone */
    Progress *progress;
    Tine__V1__Bundle *bundle;
} ExportCall;

static void export_call_clear(ExportCall *call)
{
    g_clear_pointer(&call->file, output_file_free);
    g_clear_pointer(&call->progress, progress_free);
    message_clear(&call->bundle);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ExportCall, export_call_clear)

static bool on_export_event(const void *response, void *data, GError **error)
{
    const Tine__V1__ExportEvent *event = response;
    ExportCall *call = data;
    if (event->event_case == TINE__V1__EXPORT_EVENT__EVENT_PROGRESS)
        progress_update(call->progress, event->progress->step, event->progress->done,
                        event->progress->total);
    if (event->event_case == TINE__V1__EXPORT_EVENT__EVENT_BUNDLE && !call->bundle)
        call->bundle = message_copy(&event->bundle->base);
    if (event->event_case != TINE__V1__EXPORT_EVENT__EVENT_DATA)
        return true;
    if (!call->file)
        call->file = output_file_open(call->path, 0600, error);
    return call->file && output_file_write(call->file, event->data.data, event->data.len, error);
}

static bool export_run(Invocation *invocation, GError **error)
{
    if (!output_file_check(invocation, "a bundle", error))
        return false;
    Tine__V1__ExportRequest request = TINE__V1__EXPORT_REQUEST__INIT;
    request.reference = invocation->arguments[0];
    request.base_reference = invocation_text(invocation, "base");
    g_auto(ExportCall) call = {.path = invocation_text(invocation, "output"),
                               .progress = progress_new(PROGRESS_BYTES)};
    g_auto(Rpc) rpc = {.receive = on_export_event, .data = &call};
    if (!rpc_ask(&rpc, BUNDLES, "Export", &request.base, error) || !rpc_finish(&rpc, error))
        return false;
    g_clear_pointer(&call.progress, progress_free);
    if (!call.file || !call.bundle)
        return fail(error, TINE_ERROR_FAILED, "the engine ended the call without a bundle");
    if (!output_file_commit(call.file, error))
        return false;

    if (g_str_equal(call.path, "-"))
        bundle_describe(call.bundle);
    else
        bundle_print(call.bundle, invocation_has(invocation, "json"));
    text_report("a guest's memory and disk may hold credentials, and a bundle is not encrypted");
    return true;
}

const Command command_export = {
    .name = "export",
    .arguments = "REF",
    .summary = "Write an image, snapshot or recording as one bundle, and print its root hash",
    .example = "tine export before-patch -o before-patch.tine",
    .options =
        OPTIONS(OPTION("output", 'o', "FILE", "Where it goes; - is stdout"),
                OPTION("base", 0, "REF", "Leave out what this holds, which the receiver has"),
                &option_json),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = export_run,
};

static bool import_run(Invocation *invocation, GError **error)
{
    const char *path = invocation->arguments[0];
    auto_fd int fd = bundle_open_file(path, error);
    if (fd < 0)
        return false;
    Tine__V1__ImportBundle start = TINE__V1__IMPORT_BUNDLE__INIT;
    start.name = invocation_text(invocation, "name");
    start.expected_root_hash = invocation_text(invocation, "expect");
    invocation_put_pairs(invocation, &start.base, "labels", "label");
    Tine__V1__ImportBundleRequest request = TINE__V1__IMPORT_BUNDLE_REQUEST__INIT;
    request.request_case = TINE__V1__IMPORT_BUNDLE_REQUEST__REQUEST_START;
    request.start = &start;

    g_autoptr(Upload) upload = upload_open(BUNDLES, "Import", &request.base, NULL, NULL, error);
    const Tine__V1__ImportBundleResult *result =
        upload && upload_write_file(upload, fd, path, error)
            ? upload_finish(upload, "result", error)
            : NULL;
    if (!result)
        return false;
    if (!result->bundle || !result->resource)
        return fail(error, TINE_ERROR_FAILED, "the engine has imported nothing");
    bundle_describe(result->bundle);
    result_print(invocation, result->resource);
    return true;
}

const Command command_import = {
    .name = "import",
    .arguments = "FILE",
    .summary = "Add what a bundle holds to this home; - is stdin",
    .example = "tine import before-patch.tine --name theirs",
    .options =
        OPTIONS(OPTION("name", 0, "NAME", "Its name (default: the one in the bundle)"),
                OPTION_LABEL("Add a label to those in the bundle"), OPTION_EXPECT, &option_json),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = import_run,
};

/* This executes tine-verify, so that `tine` does not have to load the store's libraries. */
static bool verify_run(Invocation *invocation, GError **error)
{
    g_autofree char *program = program_find_own("tine-verify", error);
    if (!program)
        return false;
    execl(program, program, invocation->arguments[0], invocation_text(invocation, "expect"),
          invocation_has(invocation, "json") ? "json" : "text", NULL);
    return fail_errno(error, "cannot run %s", program);
}

const Command command_verify = {
    .name = "verify",
    .arguments = "FILE",
    .summary = "Check a bundle without an engine, and print its root hash; - is stdin",
    .example = "tine verify before-patch.tine",
    .options = OPTIONS(OPTION_EXPECT, &option_json),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = verify_run,
};
