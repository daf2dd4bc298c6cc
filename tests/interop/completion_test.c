/* The completions, by typing into bash and zsh on a terminal that zsh's zpty provides. */
#include "harness/command.h"
#include "support/test.h"

/*
 * Each line is typed with a tab at its end, and runs a stand-in that prints its arguments. $1 is
 * the shell, and $2 loads the completion.
 */
static const char typist[] =
    "zmodload zsh/zpty; folder=$(mktemp -d); trap 'rm -r $folder' EXIT; cd $folder\n"
    "touch 'my letters.jsonl'; $RMQRETRY_CLI completion zsh >_rmqretry\n"
    "HOME=$folder TERM=xterm zpty shell $1\n"
    "zpty -w shell $2'; rmqretry() { printf \"<%s>\" \"$@\"; echo \" do\"ne; }; rmqretry'\n"
    "zpty -r shell output '* done*'\n"
    "for line in $@[3,-1]; do\n"
    "    zpty -w shell \"rmqretry $line\"$'\\t'; zpty -r shell output '* done*'\n"
    "    print -r -- $output\n"
    "done\n"
    "zpty -d shell\n";

static void check(const char *shell, const char *load) {
    test_child *typing = child_spawn(ARGS("zsh", "-fc", typist, "zsh", shell, load, "doc",
                                          "status q --prom", "replay d --max-rep", "list d --prom",
                                          "import my", "status q --ca-file my", "status q --dlq my",
                                          "run q -- mktem", "completion z"),
                                     NULL, NULL);
    command_finish(typing, 0);
    const char *const expected[] = {"<doctor> done",
                                    "<status><q><--prometheus> done",
                                    "<replay><d><--max-replays",
                                    "<list><d><--prom> done",
                                    "<import><my letters.jsonl> done",
                                    "<--ca-file><my letters.jsonl> done",
                                    "<--dlq><my> done",
                                    "<run><q><--><mktemp> done",
                                    "<completion><zsh> done"};
    for (size_t i = 0; i < sizeof expected / sizeof *expected; i++)
        assert_contains(child_stdout(typing), expected[i]);
    child_free(typing);
}

static void bash_completes(void **state) {
    (void)state;
    check("bash --norc --noprofile -i", "source <($RMQRETRY_CLI completion bash)");
}

static void zsh_completes_when_sourced(void **state) {
    (void)state;
    check("zsh -fi", "autoload compinit; compinit -u -D; source ./_rmqretry");
}

static void zsh_completes_when_installed(void **state) {
    (void)state;
    check("zsh -fi", "fpath=($PWD $fpath); autoload compinit; compinit -u -D");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bash_completes),
        cmocka_unit_test(zsh_completes_when_sourced),
        cmocka_unit_test(zsh_completes_when_installed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
