# Writes the man page from the help of the program `irc`, so that the two cannot differ.
#     awk -v irc=build/irc -f packaging/manual.awk

function escape(text) {
    gsub(/\\/, "\\e", text)
    gsub(/-/, "\\-", text)
    gsub(/'/, "\\(aq", text)
    return "\\&" text
}

function item(term, text) {
    printf ".TP\n.B %s\n%s\n", escape(term), escape(text)
}

# Help is a line of usage, paragraphs, indented examples, and then options, which commands share.
function describe(command,    help, line, in_options, term) {
    printf ".SS irc %s\n", command
    help = irc " " command " --help"
    while ((help | getline line) > 0) {
        if (sub(/^Usage: /, "", line)) {
            printf ".B %s\n", escape(line)
        } else if (line == "Options:") {
            in_options = 1
        } else if (in_options && match(line, /(-., )?--[^ ]+/)) {
            term = substr(line, RSTART, RLENGTH)
            line = substr(line, RSTART + RLENGTH)
            sub(/^ +/, "", line)
            if (!(term in takers))
                options[++option_count] = term
            meanings[term] = line
            takers[term] = takers[term] (takers[term] ? ", " : "") command
        } else if (line == "") {
            gap = ".PP\n"
        } else {
            printf line ~ /^  / ? "%s.EX\n%s\n.EE\n" : "%s%s\n", gap, escape(line)
            gap = ""
        }
    }
    gap = ""
    close(help)
}

BEGIN {
    if (((irc " --version") | getline version) <= 0)
        exit 1
    printf ".TH IRC 1 \"\" \"%s\" \"User Commands\"\n.nh\n.ad l\n", version
    print ".SH NAME\nirc \\- compile TVMScript to native code"
    print ".SH SYNOPSIS\n.B irc\n.I COMMAND FILE\n.RI [ OPTION ]..."
    print ".SH DESCRIPTION"
    print "irc compiles Relax graphs and TensorIR loops ahead of time, to an object file and a C header."
    print "FILE may be \\- for standard input. Options may stand before or after it."
    print ".SH COMMANDS"
    while (((irc " --help") | getline line) > 0)
        if (line ~ /^  [a-z]/ && split(line, words))
            describe(words[1])
    print ".SH OPTIONS\nEach is followed by the commands that take it."
    for (i = 1; i <= option_count; i++)
        item(options[i], meanings[options[i]] " (" takers[options[i]] ")")
    print ".SH EXIT STATUS"
    item("0", "success")
    item("1", "bad input, or a failed run")
    item("2", "bad usage")
    item("70", "a bug in irc")
    print ".SH SEE ALSO\nThe manual is in\n.I share/doc/irc\nunder the folder that irc is installed in."
}
