/* FORWARD */
#include "engine/operations/storage/storage.h"
