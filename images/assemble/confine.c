#include "images/assemble/confine.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "cow-store/base/scope.h"

/* Kernels are newer than their headers, so what later versions of Landlock added is spelt out. */
typedef struct {
    uint64_t files;
    uint64_t network;
    uint64_t scopes;
} Ruleset;

enum {
    FILES_OF_VERSION_1 = (LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1,
    REFER = 1 << 13,                        /* from version 2 */
    TRUNCATE = 1 << 14,                     /* from version 3 */
    TCP_BIND_AND_CONNECT = 1 << 0 | 1 << 1, /* from version 4 */
    SOCKETS_AND_SIGNALS = 1 << 0 | 1 << 1,  /* from version 6 */
    READ = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR | LANDLOCK_ACCESS_FS_EXECUTE,
    USE = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE,
};

/* supermin makes its appliance of installed packages. resolv.conf may be a link out of /etc. */
static const char *const readable[] = {
    "/bin",  "/dev/urandom", "/etc", "/etc/resolv.conf", "/lib", "/lib64", "/proc",
    "/sbin", "/sys",         "/usr", "/var/lib/dpkg",
};

static const char *const devices[] = {"/dev/kvm", "/dev/null", "/dev/zero"};

/* What is not there needs no rule. */
static bool allow(int ruleset, const char *path, uint64_t access)
{
    auto_fd int fd = path ? open(path, O_PATH | O_CLOEXEC) : -1;
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return true;
    struct landlock_path_beneath_attr rule = {
        .allowed_access = S_ISDIR(status.st_mode) ? access : access & USE,
        .parent_fd = fd,
    };
    return syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0;
}

static bool restrict_self(long version, const char *directory, bool network)
{
    Ruleset handled = {
        .files = FILES_OF_VERSION_1 | (version >= 2 ? REFER : 0) | (version >= 3 ? TRUNCATE : 0),
        .network = version >= 4 && !network ? TCP_BIND_AND_CONNECT : 0,
        .scopes = version >= 6 ? SOCKETS_AND_SIGNALS : 0,
    };
    auto_fd int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    bool allowed = ruleset >= 0 && allow(ruleset, directory, handled.files) &&
                   allow(ruleset, g_getenv("SSL_CERT_FILE"), READ) &&
                   allow(ruleset, g_getenv("SSL_CERT_DIR"), READ);
    for (size_t i = 0; allowed && i < G_N_ELEMENTS(readable); i++)
        allowed = allow(ruleset, readable[i], READ);
    for (size_t i = 0; allowed && i < G_N_ELEMENTS(devices); i++)
        allowed = allow(ruleset, devices[i], USE);
    return allowed && syscall(SYS_landlock_restrict_self, ruleset, 0) == 0;
}

bool process_confine(const char *directory, bool network, GError **error)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    return (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
            (version < 1 || restrict_self(version, directory, network))) ||
           fail_errno(error, "cannot confine the work");
}
