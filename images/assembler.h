/* Runs tine-assemble. */
#pragma once

#include "images/assembler-contract.h"
#include "images/build.h"

/* In the options' folder, with `arguments` besides the options'. They end with NULL. An `input_fd`
 * of 0 is none. Blocks. */
bool assemble_run(const ImageBuildOptions *options, const char *const *arguments, int input_fd,
                  Task *task, GError **error);
