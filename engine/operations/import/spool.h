/* FORWARD */
#include "engine/operations/storage/spool.h"
