#include "cli/keep.h"

#include <stdlib.h>

static json_t *kept;

json_t *cli_keep(json_t *value) {
    if (!kept)
        kept = json_array();
    json_array_append_new(kept, value);
    return value;
}

const char *cli_keep_text(char *text) {
    json_t *copy = cli_keep(json_string_nocheck(cli_must(text)));
    free(text);
    return json_string_value(copy);
}
