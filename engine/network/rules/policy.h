/* What a VM may reach. No I/O. A Policy never changes, so threads may share one. */
#pragma once

#include "cow-store/base/error.h"
#include "snapshot/records.pb-c.h"

typedef struct Policy Policy;

/* `base` without what `revoke` names, and then with `added`. Any of them may be NULL; `revoke` ends
 * with NULL, and may name rules, secrets and "pcap". Fails with TINE_ERROR_INVALID for what does
 * not parse or is added and can never match, and with TINE_ERROR_NOT_FOUND for revoking what `base`
 * does not have. */
Policy *policy_new(const Record__Policy *base, const char *const *revoke,
                   const Record__Policy *added, GError **error);
Policy *policy_ref(Policy *policy);
void policy_unref(Policy *policy);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Policy, policy_unref)

/* In canonical spellings, with nothing twice, at the first revision. It lasts as long as the
 * policy. */
const Record__Policy *policy_record(const Policy *policy);

/* The names of its secrets, each once, then NULL. They last as long as the policy. */
const char *const *policy_secret_names(const Policy *policy);
