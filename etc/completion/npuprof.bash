# shellcheck shell=bash
# Completion for npuprof. The command itself knows its verbs, options and sessions.

_npuprof() {
    local current=${COMP_WORDS[COMP_CWORD]} words=() places=() kind start word i

    # Bash makes three words of --name=value.
    for ((i = 1; i < COMP_CWORD; i++)); do
        [[ ${COMP_WORDS[i]} == = ]] && continue
        ((i > 1)) && [[ ${COMP_WORDS[i - 1]} == = && ${COMP_WORDS[i - 2]} != -* ]] && continue
        words+=("${COMP_WORDS[i]}")
        places+=("$i")
    done
    places+=("$COMP_CWORD")
    [[ $current == = ]] && current=

    COMPREPLY=()
    {
        read -r kind start
        while IFS=$'\t' read -r word _; do
            [[ $word == "$current"* ]] && COMPREPLY+=("$word")
        done
    } < <("${1/#\~\//$HOME/}" __complete "${words[@]}" "$current" 2>/dev/null)

    if [[ $kind == command ]] && declare -F _command_offset >/dev/null; then
        _command_offset "${places[start - 1]}"
    elif [[ $kind == command && ${places[start - 1]} == "$COMP_CWORD" ]]; then
        mapfile -t COMPREPLY < <(compgen -c -- "$current")
    elif [[ $kind != words ]]; then
        compopt -o filenames -o default 2>/dev/null
        mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$current")
    fi
    return 0
}

complete -F _npuprof npuprof
