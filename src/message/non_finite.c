#include "message/non_finite.h"

#include "base/text.h"
#include "message/wire.h"

#include <math.h>
#include <stdio.h>

static bool spell_out_number(amqp_field_value_t *value, double number) {
    if (isfinite(number))
        return false;
    if (isnan(number))
        *value = rmqr_text_field("NaN");
    else
        *value = rmqr_text_field(number > 0 ? "Infinity" : "-Infinity");
    return true;
}

static bool spell_out(amqp_field_value_t *value) {
    bool changed = false;
    switch (value->kind) {
    case AMQP_FIELD_KIND_F32:
        return spell_out_number(value, (double)value->value.f32);
    case AMQP_FIELD_KIND_F64:
        return spell_out_number(value, value->value.f64);
    case AMQP_FIELD_KIND_TABLE:
        for (int i = 0; i < value->value.table.num_entries; i++)
            changed |= spell_out(&value->value.table.entries[i].value);
        return changed;
    case AMQP_FIELD_KIND_ARRAY:
        for (int i = 0; i < value->value.array.num_entries; i++)
            changed |= spell_out(&value->value.array.entries[i]);
        return changed;
    default:
        return false;
    }
}

bool rmqr_spell_out_non_finite(amqp_table_t *headers, char note[RMQR_ALTERED_SIZE]) {
    char text[2 * RMQR_ALTERED_SIZE] = "the broker refuses NaN and infinity, so they are text in";
    bool changed = false;
    for (int i = 0; i < headers->num_entries; i++) {
        if (!spell_out(&headers->entries[i].value))
            continue;
        size_t used = strlen(text);
        (void)snprintf(text + used, sizeof text - used, "%s %.*s", changed ? "," : ":",
                       RMQR_BYTES_ARGS(headers->entries[i].key));
        changed = true;
    }
    rmqr_text_line(note, RMQR_ALTERED_SIZE, amqp_cstring_bytes(text));
    return changed;
}
