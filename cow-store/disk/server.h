/* FORWARD */
#include "cow-store/disk/export.h"
