#include "base/error.h"

#include "base/text.h"

rmqr_status rmqr_error_set(rmqr_error *error, rmqr_status status, const char *format, ...) {
    if (!error)
        return status;
    va_list arguments;
    va_start(arguments, format);
    rmqr_text_vformat(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    error->status = status;
    return status;
}

rmqr_status rmqr_error_copy(rmqr_error *error, const rmqr_error *source) {
    if (error)
        *error = *source;
    return source->status;
}

rmqr_status rmqr_error_no_memory(rmqr_error *error) {
    return rmqr_error_set(error, RMQR_E_NO_MEMORY, "out of memory");
}

rmqr_status rmqr_error_system(rmqr_error *error, const char *action, int number) {
    return rmqr_error_set(error, RMQR_E_SYSTEM, "cannot %s: %s", action, strerror(number));
}
