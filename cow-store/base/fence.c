#include "cow-store/base/fence.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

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

    READ = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR | LANDLOCK_ACCESS_FS_EXECUTE,
    USE = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE,
    OF_A_FILE = USE | LANDLOCK_ACCESS_FS_EXECUTE | TRUNCATE | CONNECT,
};

static const uint64_t access_of[] = {
    [GATE_READ] = READ,
    [GATE_USE] = USE,
    [GATE_CONNECT] = CONNECT,
    [GATE_OWN] = UINT64_MAX,
};

static const Gate usual[] = {
    {"/bin", GATE_READ},     {"/etc", GATE_READ},        {"/lib", GATE_READ},
    {"/lib64", GATE_READ},   {"/sbin", GATE_READ},       {"/sys", GATE_READ},
    {"/usr", GATE_READ},     {"/dev/random", GATE_READ}, {"/dev/urandom", GATE_READ},
    {"/dev/null", GATE_USE}, {"/dev/zero", GATE_USE},
};

int fence_version(void)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    return version < 0 ? 0 : (int)version;
}

static bool open_gate(int ruleset, uint64_t handled, const Gate *gate)
{
    int fd = gate->path ? open(gate->path, O_PATH | O_CLOEXEC) : -1;
    if (fd < 0)
        return true;
    struct stat status;
    bool is_folder = fstat(fd, &status) == 0 && S_ISDIR(status.st_mode);
    struct landlock_path_beneath_attr rule = {
        .allowed_access = access_of[gate->kind] & handled & (is_folder ? UINT64_MAX : OF_A_FILE),
        .parent_fd = fd,
    };
    bool opened = !rule.allowed_access || syscall(SYS_landlock_add_rule, ruleset,
                                                  LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0;
    close(fd);
    return opened;
}

static Ruleset ruleset_of(int version, bool allow_tcp)
{
    return (Ruleset){
        .files = FILES_OF_VERSION_1 | (version > FENCE_VERSION_FILES ? REFER : 0) |
                 (version >= FENCE_VERSION_TRUNCATE ? TRUNCATE : 0) |
                 (version >= FENCE_VERSION_SOCKETS ? CONNECT : 0),
        .network = version >= FENCE_VERSION_TCP && !allow_tcp ? TCP_BIND_AND_CONNECT : 0,
        .scopes = version >= FENCE_VERSION_SIGNALS ? ABSTRACT_SOCKETS_AND_SIGNALS : 0,
    };
}

bool fence_raise(const Gate *gates, unsigned count, bool allow_tcp)
{
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return false;
    int version = fence_version();
    if (version < FENCE_VERSION_FILES)
        return true;

    Ruleset handled = ruleset_of(version, allow_tcp);
    int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (ruleset < 0)
        return false;
    bool raised = true;
    for (unsigned i = 0; raised && i < sizeof usual / sizeof *usual; i++)
        raised = open_gate(ruleset, handled.files, &usual[i]);
    for (unsigned i = 0; raised && i < count; i++)
        raised = open_gate(ruleset, handled.files, &gates[i]);
    raised = raised && syscall(SYS_landlock_restrict_self, ruleset, 0) == 0;
    close(ruleset);
    return raised;
}
