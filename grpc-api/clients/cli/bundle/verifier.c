/* tine-verify FILE HASH text|json: the program that `tine verify` executes. It needs no engine and
 * no home. */
#include <stdio.h>

#include "cow-store/base/scope.h"
#include "grpc-api/clients/cli/arguments/invocation.h"
#include "grpc-api/clients/cli/bundle/contents.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/clients/common/rpc/rpc.h"
#include "grpc-api/server/calls/convert.h"

static bool verify(const char *path, const char *expected_hash, bool as_json, GError **error)
{
    auto_fd int fd = bundle_open_file(path, error);
    if (fd < 0)
        return false;
    g_autoptr(Bundle) bundle = bundle_verify(fd, NULL, error);
    if (!bundle || !bundle_check_hash(bundle, expected_hash, error))
        return fail_context(error, "cannot verify %s", path);
    auto_message Tine__V1__Bundle *summary = bundle_to_api(bundle);
    bundle_print(summary, as_json);
    return fflush(stdout) == 0 || fail_errno(error, "cannot write the output");
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        text_report("this program is for 'tine verify' to start");
        return EXIT_USAGE;
    }
    g_autoptr(GError) error = NULL;
    if (verify(argv[1], argv[2], g_str_equal(argv[3], "json"), &error))
        return EXIT_SUCCESS;
    text_report("%s", error->message);
    return EXIT_FAILURE;
}
