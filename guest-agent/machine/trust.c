#include "guest-agent/machine/trust.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"
#include "guest-agent/machine/hooks.h"

#define HASHED_FOLDER "/etc/ssl/certs/"
/* What update-ca-certificates calls the anchor in that folder. */
#define ANCHOR_ALIAS "tine.pem"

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

/* `text` is nearly always at the very end of the file, and then the rest need not be read. */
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
    bool is_known = file_has(store->anchor, certificate);

    if (!(is_known || anchor_write(store->anchor, certificate)) ||
        !(!has_bundle || file_has(store->bundle, certificate) ||
          bundle_extend(store->bundle, certificate)) ||
        !hash_link(store->anchor, subject_hash)) {
        Failure failure;
        failure_from_errno(&failure, "cannot trust the authority for secrets");
        failure_log(&failure);
    }
    if (!is_known)
        hooks_run_for_authority(store->anchor);

    fprintf(presets, "NODE_EXTRA_CA_CERTS=%s%c", store->anchor, '\0');
    for (size_t i = 0; has_bundle && i < LENGTH(bundle_variables); i++)
        fprintf(presets, "%s=%s%c", bundle_variables[i], store->bundle, '\0');
}

static bool bundle_cut(const char *path, const char *certificate)
{
    size_t size;
    scoped_memory char *bundle = text_file_load(path, &size);
    char *start = bundle ? strstr(bundle, certificate) : NULL;
    if (!start)
        return true;
    const char *rest = start + strlen(certificate);
    if (start - bundle >= 2 && strncmp(start - 2, "\n\n", 2) == 0)
        start--;
    memmove(start, rest, strlen(rest) + 1);
    return text_file_write(path, bundle);
}

static void links_remove(const char *anchor)
{
    scoped_directory *folder = opendir(HASHED_FOLDER);
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        char target[PATH_MAX] = "";
        if (readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) > 0 &&
            (strcmp(target, anchor) == 0 || strcmp(target, ANCHOR_ALIAS) == 0))
            unlinkat(dirfd(folder), entry->d_name, 0);
    }
}

bool trust_remove(Failure *failure)
{
    for (const TrustStore *store = stores; store < stores + LENGTH(stores); store++) {
        size_t size;
        scoped_memory char *certificate = text_file_load(store->anchor, &size);
        if (!certificate)
            continue;
        links_remove(store->anchor);
        if (!bundle_cut(store->bundle, certificate) || unlink(store->anchor) < 0)
            return failure_from_errno(failure, "cannot withdraw the authority for secrets");
    }
    return true;
}
