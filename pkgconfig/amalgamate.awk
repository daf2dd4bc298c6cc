# usage: awk -f amalgamate.awk [-v shipped=HEADER] FILE...
#
# Prints the files as one, with their quoted includes in place. `shipped` names a header that stays
# an include, because it goes beside the result.
#
# Two .c files may give one name to different things. So each file's own functions, variables,
# types and constants get its path as a prefix, and its macros are undefined at its end.

function fail(text) {
    print "amalgamate: " text >"/dev/stderr"
    exit 1
}

function read(path,    line, text, status) {
    while ((status = (getline line <path)) > 0)
        text = text line "\n"
    close(path)
    return status < 0 ? "" : text
}

# ---- Tokens: token[1..count], each with the space and comments before it in gap[] ----

function take(text, pattern) {
    return match(text, pattern) ? substr(text, 1, RLENGTH) : ""
}

# in_directive[] marks the tokens of preprocessor lines, which are no part of a declaration.
function tokenize(text,    lines, total, n, rest, piece, space, comment, directive) {
    count = 0
    total = split(text, lines, "\n")
    for (n = 1; n < total; n++) {
        if (!comment && lines[n] ~ /^ *#/)
            directive = 1
        for (rest = lines[n]; rest != ""; rest = substr(rest, length(piece) + 1)) {
            if (comment) {
                comment = !index(rest, "*/")
                piece = comment ? rest : substr(rest, 1, index(rest, "*/") + 1)
                space = space piece
            } else if ((piece = take(rest, "^([ \t]+|//.*|/\\*)")) != "") {
                comment = piece == "/*"
                space = space piece
            } else {
                piece = take(rest, "^([A-Za-z0-9_]+|->|\"([^\"\\\\]|\\\\.)*\"|'([^'\\\\]|\\\\.)*'|.)")
                token[++count] = piece
                gap[count] = space
                in_directive[count] = directive
                space = ""
            }
        }
        space = space "\n"
        directive = directive && lines[n] ~ /\\$/
    }
    token[count + 1] = ""
    gap[count + 1] = space
}

function is_name(i) { return token[i] ~ /^[A-Za-z_]/ && token[i] !~ /^(__|_[A-Z])/ }

function is_tag(i) { return token[i - 1] ~ /^(struct|union|enum)$/ }

# What the brace at i opens: "struct", "union", "enum", or "other" for code and initializers.
function brace_kind(i) {
    return is_tag(i) ? token[i - 1] : is_tag(i - 1) && is_name(i - 1) ? token[i - 2] : "other"
}

function is_function_pointer(i,    star) {
    star = i - 1 - (token[i - 1] == "const")
    return token[star - 1] == "(" && token[star] == "*" && token[i + 1] ~ /^[)[]$/
}

# Whether token i is what a declaration declares, given how many parentheses are open.
function is_declared(i, parens) {
    if (parens)
        return parens == 1 && is_function_pointer(i)
    return token[i + 1] ~ /^[;,=:[]$/ || (token[i + 1] == "(" && token[i + 2] != "*")
}

# ---- Names ----

# Fills own[] and own_tag[] with what the file keeps to itself, and member[] with the places of
# tokens that name a member.
function find_names(    i, t, depth, kind, parens, callee, in_code, private, in_value) {
    split("", own); split("", own_tag); split("", member)
    for (i = 1; i <= count; i++) {
        t = token[i]
        if (token[i - 1] == "." || token[i - 1] == "->")
            member[i] = 1
        if (in_directive[i])
            continue
        if (t == "{") {
            kind[++depth] = brace_kind(i)
            in_code += kind[depth] == "other"
            parens[depth] = 0
        } else if (t == "}") {
            in_code -= kind[depth] == "other"
            if (kind[depth--] == "other" && !depth && !in_value)
                private = 0
        } else if (t == "(") {
            callee[depth + 0, ++parens[depth + 0]] = token[i - 1]
        } else if (t == ")") {
            if (callee[depth + 0, parens[depth + 0]--] in takes_member)
                member[i - 1] = 1
        } else if (is_tag(i) && is_name(i)) {
            if (!in_code && token[i + 1] == "{" && !(t in shared_tag))
                own_tag[t] = 1
        } else if (kind[depth + 0] ~ /struct|union/) {
            if (is_declared(i, parens[depth]))
                member[i] = 1
        } else if (kind[depth + 0] == "enum") {
            if (!in_code && !parens[depth] && token[i - 1] ~ /^[{,]$/ && is_name(i))
                own[t] = 1
        } else if (!depth) {
            if (t == "static" || t == "typedef")
                private = 1
            else if (t ~ /^[=,;]$/ && !parens[0]) {
                in_value = t == "="
                private = private && t != ";"
            } else if (private && !in_value && is_name(i) && is_declared(i, parens[0]))
                own[t] = 1
        }
    }
}

function rename(text, prefix,    i, is_own, result) {
    tokenize(text)
    find_names()
    for (i = 1; i <= count; i++) {
        is_own = is_tag(i) ? (token[i] in own_tag) : (token[i] in own) && !(i in member)
        if (token[i] == "include" && token[i - 1] == "#")
            for (; token[i + 1] != "" && gap[i + 1] !~ /\n/; i++)
                result = result gap[i] token[i]
        result = result gap[i] (is_own ? prefix : "") token[i]
    }
    return result gap[count + 1]
}

# A header's tags may be completed in a .c file, and its macros may take a member as offsetof does.
function learn_from_header(text,    i, macro) {
    tokenize(text)
    for (i = 1; i <= count; i++) {
        if (is_tag(i))
            shared_tag[token[i]] = 1
        if (token[i - 1] == "define")
            macro = token[i]
        if (token[i] == "offsetof" && in_directive[i])
            takes_member[macro] = 1
    }
}

# ---- Files ----

function included_by(line) {
    return line ~ /^#include "/ ? take(substr(line, 11), "^[^\"]+") : ""
}

function header(name,    text) {
    if ((text = read("src/" name)) == "" && (text = read("include/" name)) == "")
        fail("cannot read the header " name)
    return text
}

function learn_includes(text,    lines, total, n, name) {
    total = split(text, lines, "\n")
    for (n = 1; n < total; n++) {
        if ((name = included_by(lines[n])) != "" && !learnt[name]++) {
            learn_from_header(header(name))
            learn_includes(header(name))
        }
    }
}

# A header without a guard is meant to appear each time.
function print_expanded(text,    lines, total, n, name, content) {
    total = split(text, lines, "\n")
    for (n = 1; n < total; n++) {
        if ((name = included_by(lines[n])) == "" || name == shipped)
            print lines[n]
        else if ((content = header(name)) !~ /#ifndef [A-Z_0-9]+_H\n/ || !printed[name]++)
            print_expanded(content)
    }
}

# Not a macro that the file defines only where the system lacks it.
function print_undefines(text,    lines, total, n, name) {
    total = split(text, lines, "\n")
    for (n = 1; n < total; n++) {
        name = lines[n] ~ /^#define / ? take(substr(lines[n], 9), "^[A-Za-z0-9_]+") : ""
        if (name != "" && !index(text, "#ifndef " name "\n"))
            print "#undef " name
    }
}

function print_source(path, text,    prefix) {
    prefix = substr(path, 5, length(path) - 6) "__"
    gsub(/[^A-Za-z0-9]/, "_", prefix)
    print "\n/* ======== " path " ======== */\n"
    learn_includes(text)
    print_expanded(rename(text, prefix))
    print_undefines(text)
}

BEGIN {
    takes_member["offsetof"] = 1
    for (file = 1; file < ARGC; file++) {
        if ((source = read(ARGV[file])) == "")
            fail("cannot read " ARGV[file])
        if (ARGV[file] ~ /\.c$/)
            print_source(ARGV[file], source)
        else
            print_expanded(source)
    }
}
