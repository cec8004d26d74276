/* Part of the path to "ready" in a VM with secrets, so it starts no program unless the authority
 * is new to the guest. */
#include "guest-agent/core/scope.h"
#include "guest-agent/machine/requests.h"
#include "guest-agent/machine/trust.h"
#include "guest-agent/process/presets.h"

bool configure_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    const Agent__Configure *configure = request->configure;
    scoped_memory char *text = NULL;
    size_t size;
    FILE *presets = allocated(open_memstream(&text, &size));
    if (*configure->authority)
        trust_add(configure->authority, configure->authority_hash, presets);
    for (size_t i = 0; i < configure->n_environment; i++)
        fprintf(presets, "%s=%s%c", configure->environment[i]->key,
                configure->environment[i]->value, '\0');
    fclose(presets);
    return presets_save(text, size, failure) && worker_send(worker, &empty_message.base, failure);
}
