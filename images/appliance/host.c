#include "images/appliance/host.h"

#include "images/programs/program.h"

bool appliance_check_host(GError **error)
{
    if (!program_check("supermin", "supermin", error) ||
        !program_check("qemu-system-x86_64", "qemu-system-x86", error) ||
        !program_check("qemu-img", "qemu-utils", error))
        return false;
    /* supermin 5.2 copies this folder's mode, even when the modules come from elsewhere. */
    return g_file_test("/lib/modules", G_FILE_TEST_IS_DIR) ||
           fail(error, TINE_ERROR_WRONG_STATE,
                "libguestfs needs the folder /lib/modules, even if empty; make it as root");
}
