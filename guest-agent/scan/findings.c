#include "guest-agent/scan/findings.h"

#include <endian.h>
#include <err.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/scan/contract.h"

void finding_write(const Scan__Finding *finding)
{
    static size_t written_bytes;
    size_t size = scan__finding__get_packed_size(finding);
    uint32_t header = htole32((uint32_t)size);
    written_bytes += sizeof header + size;
    if (written_bytes > SURVEY_MAX_BYTES)
        errx(EXIT_FAILURE, "there are too many files, or too much in them that is not on the disk; "
                           "name fewer paths");

    scoped_memory uint8_t *packed = allocated(malloc(size));
    scan__finding__pack(finding, packed);
    if (fwrite(&header, sizeof header, 1, stdout) != 1 || fwrite(packed, size, 1, stdout) != 1)
        err(EXIT_FAILURE, "cannot write");
}
