# Turns the commented configuration into the settings of npuprofd(8).

function roff(text) {
    gsub(/-/, "\\-", text)
    return "\\&" text
}

function end_entry() {
    if (count)
        printf "%s", meaning
    count = 0
    meaning = ""
}

/^## / { print ".SS " substr($0, 4) }
/^# / { meaning = meaning roff(substr($0, 3)) "\n" }
/^#[a-z]/ { print (count++ ? ".TQ" : ".TP") "\n\\fB" roff(substr($0, 2)) "\\fR" }
/^$/ { end_entry() }
END { end_entry() }
