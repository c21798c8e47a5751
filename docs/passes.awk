# Turns the output of `irc opt --list-passes` into passes.md.
function finish_row() {
    if (name != "")
        print "| " name " | " text " |"
    name = text = ""
}
BEGIN {
    print "# Passes\n"
    print "<!-- `make docs` writes this page from the registry of passes. -->\n"
    print "`irc opt --passes=...` runs these in any order, any number of times. `irc compile --print-pipeline`"
    print "lists those that `compile` runs. It can leave out any that is not marked as required.\n"
    print "| Pass | Effect |\n| --- | --- |"
}
/^Pipelines/ { finish_row(); print "\n## Pipelines\n\n| Pipeline | Effect |\n| --- | --- |" }
/^  [^ ]/ { finish_row(); name = "`" $1 "`" ($2 == "*" ? " (required)" : $2 == "+" ? " (required for a GPU)" : "") }
/^      / { sub(/^ +/, ""); gsub(/[*|]/, "\\\\&"); text = text == "" ? $0 : text "<br>" $0 }
END { finish_row() }
