# shellcheck shell=bash
# Completion for bash. grpc-api/clients/cli/completion.h says what `tine __complete` prints.

_tine() {
    local program=${1/#\~\//$HOME/} paths word _
    COMPREPLY=()
    {
        read -r paths
        while read -r word _; do
            COMPREPLY+=("$word")
        done
    } < <("$program" __complete "${COMP_LINE:0:COMP_POINT}" 2>/dev/null)

    # A path in the guest follows VM: at once.
    [[ ${COMPREPLY[0]-} != *: ]] || compopt -o nospace
    case $paths in
    folders) compopt -o dirnames ;;
    files)
        compopt -o default
        # Readline offers files only where nothing else is offered.
        ((${#COMPREPLY[@]} == 0)) || mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$2")
        ;;
    esac
}

complete -F _tine tine
