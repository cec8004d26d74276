#include "grpc-api/cli/verbs/verbs.h"

const Command command_image_import = {
    .name = "image import",
    .arguments = "",
    .summary = "",
    .example = "tine image import",
    .options = OPTIONS(&option_json),
};
