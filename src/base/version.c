#include "rmqretry.h"

#define TEXT(number) #number
#define VERSION(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)

const char *rmqr_version(void) {
    return VERSION(RMQR_VERSION_MAJOR, RMQR_VERSION_MINOR, RMQR_VERSION_PATCH);
}
