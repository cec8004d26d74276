/* tine-assemble --ignored: see images/programs/assembler.h. */
#pragma once

#include "cow-store/base/error.h"

/* Lays a guest's ignore files and index out in `directory`, and asks git. Blocks. */
bool ignored_answer(int query_fd, const char *directory, GError **error);
