/* tine-view VM PAGE PORT text|json: what `tine view` becomes. It serves until a signal ends it. */
#include <stdio.h>

#include "cow-store/base/quantity.h"
#include "grpc-api/clients/cli/browser/viewer/site.h"
#include "grpc-api/clients/cli/browser/viewer/spectator.h"
#include "grpc-api/clients/cli/invocation.h"
#include "grpc-api/clients/cli/output/text.h"

static bool address_print(const char *address, bool as_json, GError **error)
{
    printf(as_json ? "{\"url\": \"%s\"}\n" : "%s\n", address);
    if (fflush(stdout) != 0)
        return fail_errno(error, "cannot write the output");
    if (isatty(STDERR_FILENO))
        text_report("open this address in your browser; Ctrl-C ends the view");
    return true;
}

int main(int argc, char **argv)
{
    uint64_t port;
    if (argc != 5 || !number_parse(argv[3], 0, UINT16_MAX, &port, NULL)) {
        text_report("this program is for 'tine view' to start");
        return EXIT_USAGE;
    }
    g_autoptr(GError) error = NULL;
    g_autofree char *address = site_open(argv[1], argv[2], (uint16_t)port, &error);
    if (!address || !address_print(address, g_str_equal(argv[4], "json"), &error)) {
        text_report("%s", error->message);
        return EXIT_FAILURE;
    }
    while (true) {
        g_main_context_iteration(NULL, true);
        spectators_sweep();
    }
}
