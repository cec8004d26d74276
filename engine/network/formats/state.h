/* What a guest remembers of its network, and so what must go with its memory: the addresses that
 * it was given for names, and the TCP connections that it may think are open. No I/O.
 *
 *   state       "TNET", version (1), then any number of:
 *   name        'N', size (1), address (4), text
 *   connection  'C', size (1), address (4), port (2), the guest's port (2)
 *
 * Numbers are big-endian, and `size` counts what follows the address. A later name replaces an
 * earlier one, so a state is brought up to date by adding to its end. Version 2 differs from
 * version 1 only in that a name may have a public stand-in. */
#pragma once

#include "cow-store/base/error.h"
#include "engine/network/formats/names.h"
#include "engine/network/formats/packet.h"

enum {
    STATE_LIMIT_BYTES = 2 * 1024 * 1024
};

GByteArray *state_begin(void);
void state_add_name(GByteArray *state, const Name *name);
void state_add_connection(GByteArray *state, const Tuple *tuple);

/* Adds to `names` and to `tuples`, an array of Tuple. The bytes are not trusted. A last record that
 * was cut short is left out. */
bool state_parse(GBytes *state, Names *names, GArray *tuples, GError **error);
