/* The one way from a guest to a socket on the host. A dial judges where a flow is going, resolves
 * its name, judges each address that it then tries, and notes all of that in the trail. It lasts as
 * long as its flow, so that a new policy can judge again. Hub thread only. */
#pragma once

#include "engine/network/gateway/gateway.h"
#include "engine/network/rules/verdict.h"

typedef struct Dial Dial;

/* Takes over `fd`, which is connected and does not block, or is -1. It may free the dial. */
typedef void (*DialFunc)(int fd, void *data);

/* `type` is SOCK_STREAM or SOCK_DGRAM. NULL if it is denied at once; otherwise `done` is called
 * later, and never from in here. */
Dial *dial_new(Gateway *gateway, int type, const Tuple *tuple, DialFunc done, void *data);
void dial_free(Dial *dial);

const Target *dial_get_target(const Dial *dial);

/* Whether the present policy still allows it. */
bool dial_review(Dial *dial);

/* Notes the denial of something that no rule can allow. */
void dial_note_impossible(Gateway *gateway, const char *protocol, const Tuple *tuple);
