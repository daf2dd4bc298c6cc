/* Options from the environment. */
#include "base/error.h"
#include "base/warning.h"
#include "config/table.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MAX_VARIABLE_NAME 64

/* Not tolower or toupper, which follow the locale. */
static void change_case(char *text, char from, char to) {
    for (; *text; text++)
        if (*text >= from && *text < from + 26)
            *text = (char)(*text - from + to);
}

/* True if no more than `slips` dropped, added, wrong or swapped letters part the two. */
static bool is_near(const char *typed, const char *name, int slips) {
    while (*typed && *typed == *name) {
        typed++;
        name++;
    }
    if (!*typed || !*name)
        return strlen(typed) + strlen(name) <= (size_t)slips;
    return slips > 0 &&
           (is_near(typed + 1, name, slips - 1) || is_near(typed, name + 1, slips - 1) ||
            is_near(typed + 1, name + 1, slips - 1) ||
            (typed[0] == name[1] && typed[1] == name[0] &&
             is_near(typed + 2, name + 2, slips - 1)));
}

/* Writes the name that was probably meant. Short names are near too many words of other meaning. */
static bool find_meant(const char *typed, char meant[MAX_VARIABLE_NAME]) {
    for (const rmqr_option *option = rmqr_option_table; option->name; option++) {
        size_t lengths[] = {strlen(option->name), rmqr_option_stem(option)};
        for (size_t i = 0; i < 2; i++) {
            (void)snprintf(meant, MAX_VARIABLE_NAME, "%.*s", (int)lengths[i], option->name);
            if (is_near(typed, meant, lengths[i] > 6 ? 2 : 1))
                return true;
        }
    }
    return false;
}

/* Kubernetes sets these for each service in the namespace, and one may be named like the queue. */
static bool is_service_link(const char *name) {
    return strcmp(name, "port") == 0 || strncmp(name, "port_", 5) == 0 ||
           strncmp(name, "service_", 8) == 0;
}

/* The program may have variables of its own under the prefix, so only a likely slip is an error. */
static void note_unknown(rmqr_options *options, const char *variable, const char *prefix,
                         const char *name) {
    char meant[MAX_VARIABLE_NAME];
    if (find_meant(name, meant)) {
        change_case(meant, 'a', 'A');
        rmqr_error_set(&options->problem, RMQR_E_INVALID, "%s is no option: did you mean %s%s?",
                       variable, prefix, meant);
    } else if (!is_service_link(name)) {
        char *unread = options->unread_variables;
        size_t used = strlen(unread);
        (void)snprintf(unread + used, sizeof options->unread_variables - used, "%s%s",
                       used ? ", " : "", variable);
    }
}

void rmqr_options_report_unread(rmqr_options *options) {
    if (!*options->unread_variables || !options->on_event)
        return;
    rmqr_error line;
    rmqr_error_set(&line, RMQR_OK, "these variables name no option, and are ignored: %s",
                   options->unread_variables);
    /* A callback that is set later hears of them too. */
    if (options->on_event != rmqr_print_warning)
        *options->unread_variables = '\0';
    options->on_event(&(rmqr_event){.type = RMQR_EVENT_WARNING,
                                    .name = "warning",
                                    .text = line.text,
                                    .queue = options->queue},
                      options->event_context);
}

/* An operator cannot unset what the program set, so a variable clears what is in its way. */
static void make_way(rmqr_options *options, const rmqr_option *option) {
    rmqr_policy *policy = &options->policy;
    void *field = rmqr_option_field(options, option);
    if (option->kind > RMQR_KIND_TEXT)
        *(size_t *)field = 0;
    if (option->kind == RMQR_KIND_DELAYS) {
        policy->delay_ms = RMQR_UNSET;
        policy->max_delay_ms = RMQR_UNSET;
        policy->factor = RMQR_UNSET;
    }
    if (field == &policy->delay_ms || field == &policy->factor || field == &policy->max_delay_ms)
        policy->list_length = 0;
}

typedef struct {
    const char *value; /* NULL if no variable sets the option */
    char name[MAX_VARIABLE_NAME];
} setting;

/* `settings` has a place for each row of the table. */
static void collect_variable(rmqr_options *options, const char *entry, const char *prefix,
                             setting *settings) {
    size_t start = strlen(prefix);
    size_t end = strcspn(entry, "=");
    if (strncmp(entry, prefix, start) != 0 || end < start || !entry[end])
        return;
    setting found = {.value = entry + end + 1};
    rmqr_label variable;
    (void)snprintf(variable.text, sizeof variable.text, "%.*s", (int)end, entry);
    (void)snprintf(found.name, sizeof found.name, "%.*s", (int)(end - start), entry + start);
    change_case(found.name, 'A', 'a');
    const rmqr_option *option = rmqr_option_find(found.name);
    if (!option) {
        note_unknown(options, variable.text, prefix, found.name);
    } else if (settings[option - rmqr_option_table].value) {
        rmqr_option_refuse(options, option->name, "and %s set the same option: unset one",
                           variable.text);
    } else {
        settings[option - rmqr_option_table] = found;
        rmqr_options_set_label(options, option->name, variable.text);
        make_way(options, option);
    }
}

void rmqr_options_read_environment(rmqr_options *options, const char *prefix) {
    if (!options)
        return;
    /* Without one, URL or THREADS would be taken from whoever set them. */
    if (!prefix || !*prefix) {
        rmqr_error_set(options->problem.status ? NULL : &options->problem, RMQR_E_INVALID,
                       "the environment is read with a prefix, such as \"ORDERS_\"");
        return;
    }
    /* All are collected first, so that the order of the variables does not matter. */
    setting settings[RMQR_MAX_LABELS] = {0};
    for (char **entry = environ; entry && *entry && !options->problem.status; entry++)
        collect_variable(options, *entry, prefix, settings);
    for (size_t i = 0; rmqr_option_table[i].name; i++)
        if (settings[i].value &&
            rmqr_options_set(options, settings[i].name, settings[i].value, NULL))
            return;
    rmqr_options_report_unread(options);
}
