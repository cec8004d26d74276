#include "grpc-api/clients/cli/verbs/disk-only.h"

#include "grpc-api/clients/cli/output/text.h"

const Option option_disk_only = {
    .name = "disk-only",
    .help = "Read the disk through libguestfs, and run none of the guest's code",
};

void disk_only_report(const Invocation *invocation)
{
    if (invocation_has(invocation, "disk-only"))
        text_report("only the disk was read, so unsynced writes are not seen");
}
