#include "cow-store/nbd/wire.h"

#include <errno.h>
#include <sys/uio.h>
#include <unistd.h>

#include "cow-store/base/file.h"

bool wire_receive(int socket, void *out, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t result = TEMP_FAILURE_RETRY(read(socket, (char *)out + done, size - done));
        if (result <= 0)
            return false;
        done += result;
    }
    return true;
}

bool wire_send(int socket, const void *header, size_t header_bytes, const void *data, size_t size)
{
    struct iovec parts[] = {{(void *)header, header_bytes}, {(void *)data, size}};
    ssize_t result = TEMP_FAILURE_RETRY(writev(socket, parts, G_N_ELEMENTS(parts)));
    if (result < 0)
        return false;
    size_t of_header = MIN((size_t)result, header_bytes), of_data = result - of_header;
    return file_write(socket, (const char *)header + of_header, header_bytes - of_header) &&
           (of_data == size || file_write(socket, (const char *)data + of_data, size - of_data));
}
