# Turns the output of `irc opt --list-onnx`, once sorted, into onnx-table.md.
BEGIN {
    FS = "\t"
    print "# Table of ONNX operators\n"
    print "<!-- `make docs` writes this page from the importer's tables. -->\n"
    print "[ONNX](onnx.md) explains how models are read. Inputs go by position, and `None` marks what may"
    print "be left out. An operator whose meaning changed has a row for each opset that changed it.\n"
    print "| Operator | From opset | Inputs | Attributes |\n| --- | --- | --- | --- |"
}
function code(text) { return text == "" ? "" : "`" text "`" }
{ print "| " $1 " | " ($2 ? $2 : "") " | " code($3) " | " code($4) " |" }
