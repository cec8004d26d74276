#include "grpc-api/cli/verbs/verbs.h"

const Command command_image_build = {
    .name = "image build",
    .arguments = "",
    .summary = "",
    .example = "tine image build",
    .options = OPTIONS(&option_json),
};
