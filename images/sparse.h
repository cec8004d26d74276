/* FORWARD */
#include "images/formats/sparse.h"
