/* FORWARD */
#include "images/programs/assembler.h"
