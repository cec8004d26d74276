#include "guest-agent/machine/trust.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "guest-agent/core/failure.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"

#define HASHED_FOLDER "/etc/ssl/certs/"

enum {
    BUNDLE_BYTES_MAX = 16 * 1024 * 1024,
};

typedef struct {
    const char *bundle;
    const char *anchor; /* from which the system's own tool rebuilds the bundle */
} TrustStore;

/* Red Hat's family, and then Debian's and Alpine's, which is assumed failing that. */
static const TrustStore stores[] = {
    {"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
     "/etc/pki/ca-trust/source/anchors/tine.crt"},
    {"/etc/ssl/certs/ca-certificates.crt", "/usr/local/share/ca-certificates/tine.crt"},
};

/* For programs that bring a bundle of their own, as pip and Python's requests do. */
static const char *const bundle_variables[] = {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE",
                                               "CURL_CA_BUNDLE"};

static bool tail_has(int fd, off_t file_size, size_t size, const char *text)
{
    scoped_memory char *tail = allocated(malloc(size + 1));
    return pread(fd, tail, size, file_size - (off_t)size) == (ssize_t)size &&
           memmem(tail, size, text, strlen(text));
}

/* It is nearly always at the very end, and then the rest need not be read. */
static bool file_has(const char *path, const char *text)
{
    scoped_fd fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return false;
    size_t size = status.st_size < BUNDLE_BYTES_MAX ? (size_t)status.st_size : BUNDLE_BYTES_MAX;
    return tail_has(fd, status.st_size, strlen(text), text) ||
           tail_has(fd, status.st_size, size, text);
}

static bool anchor_write(const char *path, const char *certificate)
{
    scoped_memory char *folder = allocated(strdup(path));
    for (char *slash = folder; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(folder, 0755);
    }
    return text_file_write(path, certificate);
}

/* Half a certificate would make some programs reject the whole bundle. */
static bool bundle_extend(const char *path, const char *certificate)
{
    scoped_fd fd = open(path, O_WRONLY | O_APPEND | O_NONBLOCK | O_CLOEXEC);
    off_t size = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
    if (size < 0)
        return false;
    if (descriptor_write(fd, "\n", 1) && descriptor_write(fd, certificate, strlen(certificate)))
        return true;
    int reason = errno;
    if (ftruncate(fd, size) == 0)
        errno = reason;
    return false;
}

static bool hash_link(const char *anchor, uint32_t subject_hash)
{
    char path[sizeof HASHED_FOLDER "00000000.0"];
    snprintf(path, sizeof path, HASHED_FOLDER "%08x.0", subject_hash);
    return symlink(anchor, path) == 0 || errno == EEXIST || errno == ENOENT;
}

void trust_add(const char *certificate, uint32_t subject_hash, FILE *presets)
{
    const TrustStore *store = stores;
    while (store < stores + LENGTH(stores) - 1 && access(store->bundle, F_OK) < 0)
        store++;
    /* A bundle with nothing else in it would have programs distrust every other host. */
    bool has_bundle = access(store->bundle, F_OK) == 0;

    if (!(file_has(store->anchor, certificate) || anchor_write(store->anchor, certificate)) ||
        !(!has_bundle || file_has(store->bundle, certificate) ||
          bundle_extend(store->bundle, certificate)) ||
        !hash_link(store->anchor, subject_hash)) {
        Failure failure;
        failure_from_errno(&failure, "cannot trust the authority for secrets");
        failure_log(&failure);
    }

    fprintf(presets, "NODE_EXTRA_CA_CERTS=%s%c", store->anchor, '\0');
    for (size_t i = 0; has_bundle && i < LENGTH(bundle_variables); i++)
        fprintf(presets, "%s=%s%c", bundle_variables[i], store->bundle, '\0');
}
