# Turns the output of `irc opt --list-operators` into operator-table.md.
BEGIN {
    print "# Table of operators\n"
    print "<!-- `make docs` writes this page from the registry of operators. -->\n"
    print "[Operators](operators.md) explains the notation, and gives the rules that they follow.\n"
    print "| Operator | Parameters | Runs |\n| --- | --- | --- |"
}
/^  / {
    runs = sub(/ \*$/, "") ? "no" : "yes"
    open = index($0, "(")
    parameters = substr($0, open + 1, length($0) - open - 1)
    gsub(/\|/, "\\\\&", parameters)
    print "| `" substr($0, 3, open - 3) "` | " (parameters == "" ? "" : "`" parameters "`") " | " runs " |"
}
