#include "images/programs/confinement.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined(__x86_64__)
#define OWN_ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define OWN_ARCHITECTURE AUDIT_ARCH_AARCH64
#endif

/* Kernels are newer than their headers, so what later versions of Landlock added is spelt out. */
typedef struct {
    uint64_t files;
    uint64_t network;
    uint64_t scopes;
} Ruleset;

enum {
    FILES_OF_VERSION_1 = (LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1,
    REFER = 1 << 13, /* from version 2 */
    TRUNCATE = 1 << 14,
    CONNECT = 1 << 16,
    TCP_BIND_AND_CONNECT = 1 << 0 | 1 << 1,
    ABSTRACT_SOCKETS_AND_SIGNALS = 1 << 0 | 1 << 1,
    FIRST_X32_CALL = 1 << 30,

    READ = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR | LANDLOCK_ACCESS_FS_EXECUTE,
    USE = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE,
    OF_A_FILE = USE | LANDLOCK_ACCESS_FS_EXECUTE | TRUNCATE | CONNECT,
};

static const uint64_t access_of[] = {
    [PATH_ACCESS_READ] = READ,
    [PATH_ACCESS_USE] = USE,
    [PATH_ACCESS_CONNECT] = CONNECT,
    [PATH_ACCESS_OWN] = UINT64_MAX,
};

static const PathRule base_rules[] = {
    {"/bin", PATH_ACCESS_READ},         {"/etc", PATH_ACCESS_READ},
    {"/lib", PATH_ACCESS_READ},         {"/lib64", PATH_ACCESS_READ},
    {"/sbin", PATH_ACCESS_READ},        {"/sys", PATH_ACCESS_READ},
    {"/usr", PATH_ACCESS_READ},         {"/dev/random", PATH_ACCESS_READ},
    {"/dev/urandom", PATH_ACCESS_READ}, {"/dev/null", PATH_ACCESS_USE},
    {"/dev/zero", PATH_ACCESS_USE},
};

int landlock_version(void)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    return version < 0 ? 0 : (int)version;
}

static bool ruleset_allow(int ruleset, uint64_t handled, const PathRule *rule)
{
    int fd = rule->path ? open(rule->path, O_PATH | O_CLOEXEC) : -1;
    if (fd < 0)
        return true;
    struct stat status;
    bool is_folder = fstat(fd, &status) == 0 && S_ISDIR(status.st_mode);
    struct landlock_path_beneath_attr beneath = {
        .allowed_access = access_of[rule->kind] & handled & (is_folder ? UINT64_MAX : OF_A_FILE),
        .parent_fd = fd,
    };
    bool added = !beneath.allowed_access || syscall(SYS_landlock_add_rule, ruleset,
                                                    LANDLOCK_RULE_PATH_BENEATH, &beneath, 0) == 0;
    close(fd);
    return added;
}

static Ruleset ruleset_of(int version, bool allow_tcp)
{
    return (Ruleset){
        .files = FILES_OF_VERSION_1 | (version > LANDLOCK_VERSION_FILES ? REFER : 0) |
                 (version >= LANDLOCK_VERSION_TRUNCATE ? TRUNCATE : 0) |
                 (version >= LANDLOCK_VERSION_SOCKETS ? CONNECT : 0),
        .network = version >= LANDLOCK_VERSION_TCP && !allow_tcp ? TCP_BIND_AND_CONNECT : 0,
        .scopes = version >= LANDLOCK_VERSION_SIGNALS ? ABSTRACT_SOCKETS_AND_SIGNALS : 0,
    };
}

/* The mark is a hard limit of 0 on file locks, which Linux has not enforced since 2.4. Children
 * inherit it, anybody can read it, and only the host's root can raise it. */
void confinement_mark(pid_t pid)
{
    prlimit(pid, RLIMIT_LOCKS, &(struct rlimit){0, 0}, NULL);
}

bool confinement_may_apply(pid_t pid)
{
    struct rlimit limit;
    if (prlimit(pid, RLIMIT_LOCKS, NULL, &limit) == 0)
        return limit.rlim_max == 0;

    /* That call refuses a process of another group. */
    char line[256], hard[32] = "0";
    snprintf(line, sizeof line, "/proc/%d/limits", pid);
    FILE *limits = fopen(line, "re");
    while (limits && fgets(line, sizeof line, limits))
        if (sscanf(line, "Max file locks %*s %31s", hard) == 1)
            break;
    if (limits)
        fclose(limits);
    return strcmp(hard, "0") == 0;
}

/* A seccomp filter, since Landlock covers TCP only from Linux 6.7. Without it, a confined process
 * could connect to a port that is private to its user. io_uring and the system calls of another
 * architecture can make sockets too, so they are refused. */
static bool forbid_network(void)
{
    struct sock_filter instructions[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, arch)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, OWN_ARCHITECTURE, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, FIRST_X32_CALL, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_io_uring_setup, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AF_UNIX, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AF_NETLINK, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog filter = {sizeof instructions / sizeof *instructions, instructions};
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

bool confinement_enter(const PathRule *rules, unsigned count, bool allow_tcp)
{
    confinement_mark(0);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || !(allow_tcp || forbid_network()))
        return false;
    int version = landlock_version();
    if (version < LANDLOCK_VERSION_FILES)
        return true;

    Ruleset handled = ruleset_of(version, allow_tcp);
    int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (ruleset < 0)
        return false;
    bool succeeded = true;
    for (unsigned i = 0; succeeded && i < sizeof base_rules / sizeof *base_rules; i++)
        succeeded = ruleset_allow(ruleset, handled.files, &base_rules[i]);
    for (unsigned i = 0; succeeded && i < count; i++)
        succeeded = ruleset_allow(ruleset, handled.files, &rules[i]);
    succeeded = succeeded && syscall(SYS_landlock_restrict_self, ruleset, 0) == 0;
    close(ruleset);
    return succeeded;
}
