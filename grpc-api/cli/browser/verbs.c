#include "grpc-api/cli/verbs/verbs.h"

const Command command_screenshot = {
    .name = "screenshot",
    .arguments = "",
    .summary = "",
    .example = "tine screenshot",
    .options = OPTIONS(&option_json),
};

const Command command_view = {
    .name = "view",
    .arguments = "",
    .summary = "",
    .example = "tine view",
    .options = OPTIONS(&option_json),
};
