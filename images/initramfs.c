#include "images/initramfs.h"

#include <sys/sysmacros.h>

#include "cow-store/base/file.h"
#include "images/packer.h"

GBytes *initramfs_wrap_agent(const char *agent_path, GError **error)
{
    size_t size;
    g_autofree char *agent = file_load(agent_path, &size, error);
    if (!agent)
        return NULL;
    g_autoptr(Packer) packer = packer_new(PACKER_CPIO);
    packer_add_directory(packer, "dev");
    packer_add_character_device(packer, "dev/console", makedev(5, 1));
    packer_add_file(packer, "init", 0755, agent, size);
    return packer_finish(packer, error);
}

GBytes *initramfs_wrap_config(const void *config, size_t size, GError **error)
{
    g_autoptr(Packer) packer = packer_new(PACKER_CPIO);
    packer_add_file(packer, "config", 0600, config, size);
    return packer_finish(packer, error);
}
