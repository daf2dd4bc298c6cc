#include "cli/run/check.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REFUSE(problem, ...) (snprintf((problem)->text, sizeof(problem)->text, __VA_ARGS__), false)

static bool check_file(const char *path, run_problem *problem) {
    struct stat status;
    if (stat(path, &status) != 0)
        return REFUSE(problem, "'%.900s': %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode))
        return REFUSE(problem, "'%.900s' is not a file", path);
    return access(path, X_OK) == 0 ||
           REFUSE(problem, "'%.900s' is not executable: see chmod +x", path);
}

static bool find(const char *name, char path[PATH_MAX], run_problem *problem) {
    snprintf(path, PATH_MAX, "%s", name);
    if (strchr(name, '/'))
        return check_file(path, problem);
    const char *folders = getenv("PATH");
    for (const char *folder = folders ? folders : "/bin:/usr/bin"; folder;) {
        int length = (int)strcspn(folder, ":");
        snprintf(path, PATH_MAX, "%.*s%s%s", length, folder, length ? "/" : "", name);
        if (check_file(path, problem))
            return true;
        folder = folder[length] ? folder + length + 1 : NULL;
    }
    if (access(name, F_OK) == 0)
        return REFUSE(problem, "'%.400s' is not on PATH: for the file here, write ./%.400s", name,
                      name);
    return REFUSE(problem, "'%.900s' is not on PATH%s", name,
                  strchr(name, ' ') ? ": no shell is used, so give each argument as its own word"
                                    : "");
}

/* With "#!/usr/bin/env missing", env itself would start, and then fail for every message. */
static bool check_interpreter(const char *line, char path[PATH_MAX], run_problem *problem) {
    char word[256];
    if (sscanf(line, "#! %*s -S %255s", word) != 1 && sscanf(line, "#! %*s %255[^\n]", word) != 1)
        word[0] = '-';
    char interpreter[256];
    if (sscanf(line, "#! %255s", interpreter) != 1)
        return REFUSE(problem, "its #! line names no interpreter");
    return check_file(interpreter, problem) &&
           (strcmp(basename(interpreter), "env") != 0 || word[0] == '-' || strpbrk(word, "=$\"'") ||
            find(word, path, problem));
}

bool run_can_start(const char *name, run_problem *problem) {
    char path[PATH_MAX];
    if (!find(name, path, problem))
        return false;
    FILE *file = fopen(path, "re");
    if (!file)
        return true; /* a binary may be run by a user who may not read it */
    char line[256] = "";
    bool binary = fread(line, 1, sizeof line - 1, file) > strlen(line);
    fclose(file);
    size_t length = strcspn(line, "\n");
    while (length > 0 && strchr(" \t", line[length - 1]))
        length--;
    line[length] = '\0';
    if (strncmp(line, "#!", 2) != 0)
        return binary ||
               REFUSE(problem,
                      "'%.900s' must begin with a line such as #!/bin/sh, and no byte order mark",
                      path);
    if (strchr(line, '\r'))
        return REFUSE(problem, "'%.900s' has Windows line endings (CRLF): save it with LF", path);
    return check_interpreter(line, path, problem);
}
