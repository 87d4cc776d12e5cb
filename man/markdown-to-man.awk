# Turns a manual page's Markdown into roff, so that building needs nothing but awk.
#
#   awk -v page=sluice -v section=1 -v version=1.0 -f markdown-to-man.awk sluice.1.md
#
# It knows what the pages use: "# " sections, "## " subsections, paragraphs, "- " and "1. " lists,
# fenced code, tables, definitions (a term, then a line starting ": "), `code`, **bold**, *italic*
# and [links](...). Front matter between two "---" lines is skipped.

function escape(text,    out, c, i) {
	for (i = 1; i <= length(text); i++) {
		c = substr(text, i, 1)
		out = out (c in special ? special[c] : c)
	}
	return out
}

function inline(text,    out, mark) {
	while (match(text, /`[^`]+`|\*\*[^*]+\*\*|\*[^* ][^*]*\*|\[[^]]+\]\([^)]+\)|\\[][|*_<>]/)) {
		out = out escape(substr(text, 1, RSTART - 1))
		mark = substr(text, RSTART, RLENGTH)
		text = substr(text, RSTART + RLENGTH)
		if (mark ~ /^`/)
			out = out "\\%\\fB" escape(substr(mark, 2, length(mark) - 2)) "\\fR"
		else if (mark ~ /^\*\*/)
			out = out "\\fB" escape(substr(mark, 3, length(mark) - 4)) "\\fR"
		else if (mark ~ /^\*/)
			out = out "\\fI" escape(substr(mark, 2, length(mark) - 2)) "\\fR"
		else if (mark ~ /^\[/)
			out = out inline(substr(mark, 2, index(mark, "](") - 2))
		else
			out = out substr(mark, 2)
	}
	return out escape(text)
}

function put(line) {
	print (line ~ /^\./ ? "\\&" : "") line
}

# Writes out the paragraph, list item or table that has been gathered.
function flush() {
	if (paragraph != "") {
		if (macro != "")
			print macro
		put(inline(paragraph))
		macro = ".PP"
	}
	if (rows)
		print ".TE"
	paragraph = ""
	rows = 0
}

function start(request, text) {
	flush()
	macro = request
	paragraph = text
}

function table_row(line,    cells, count, format, i, out) {
	gsub(/\\\|/, "\001", line)
	count = split(line, cells, "|")
	if (!rows) {
		flush()
		for (i = 2; i < count; i++)
			format = format (i > 2 ? " " : "") "l" (i == count - 1 ? "x" : "")
		print ".PP\n.TS\nallbox;\n" format "."
	}
	rows++
	for (i = 2; i < count; i++) {
		gsub(/^ +| +$/, "", cells[i])
		gsub(/\001/, "|", cells[i])
		out = out (i > 2 ? "\t" : "") "T{\n\\&" inline(cells[i]) "\nT}"
	}
	print out
}

BEGIN {
	special["\\"] = "\\e"
	special["-"] = "\\-"
	special["'"] = "\\(aq"
	special["`"] = "\\(ga"
	special["~"] = "\\(ti"
	special["^"] = "\\(ha"
	print "'\\\" t"
	printf ".TH \"%s\" %s \"\" \"sluice %s\" \"sluice manual\"\n", toupper(page), section, version
	print ".nh\n.ad l"
}

/^---$/ && (NR == 1 || front_matter) { front_matter = !front_matter; next }
front_matter { next }

/^ *```/ {
	flush()
	code = !code
	print code ? ".IP\n.EX" : ".EE"
	macro = ".PP"
	next
}
code { put(escape($0)); next }

/^#+ / {
	start("", "")
	print ($1 == "#" ? ".SH" : ".SS")
	put(inline(substr($0, length($1) + 2)))
	next
}
/^ *$/ { flush(); next }
/^\|[-:| ]+$/ { next }
/^\|/ { table_row($0); next }
/^[-*] / { start(".IP \\(bu 2", substr($0, 3)); next }
/^[0-9]+\. / { start(".IP " $1 " 4", substr($0, length($1) + 2)); next }
/^: / {
	macro = ".TP"
	start("", "")
	$0 = substr($0, 3)
}
{
	sub(/^ +/, "")
	paragraph = paragraph (paragraph == "" ? "" : " ") $0
}

END { flush() }
