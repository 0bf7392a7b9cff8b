# shellcheck shell=bash disable=SC2154,SC2094
# The confined half of relay.rs. The script that starts a command sets $__caravan_relay to the path
# that the names of all files here begin with, and opens descriptor 87 to announce calls on.
# It must also run in BusyBox, which some images have in place of bash.

# Arguments: the number of the allowed command, whether it takes input, the program that the rule
# means or nothing, and then the command.
__caravan_outside() {
    # This shell may mean another program by the name, such as the pip of an environment.
    case ${3:+$(command -v -- "$4")} in
    "" | "$3") ;;
    *)
        shift 3
        "$@"
        return
        ;;
    esac
    (
        { set +Ceux; command trap - DEBUG; } 2>/dev/null
        PATH=/usr/bin:/bin:$PATH
        number=$1 takes_input=$2 name=$4
        shift 3
        call=$(command mktemp "$__caravan_relay.XXXXXXXX") || exit 126
        command mkfifo "$call.in" "$call.out" "$call.err" "$call.status" "$call.alive" || exit 126
        # Two copies would lose the order of what goes to one place.
        streams=apart
        [ /dev/fd/1 -ef /dev/fd/2 ] && streams=merged
        printf '%s\0' "$number" "$streams" "$PWD" "$@" >"$call"

        # Holding both ends of a FIFO for a moment lets one end be opened without waiting.
        exec 3<>"$call.out" 4<"$call.out" 3<>"$call.err" 5<"$call.err"
        exec 3<>"$call.in" 7>"$call.in" 3<>"$call.alive" 8>"$call.alive"
        exec 3<>"$call.status" 6<"$call.status"
        status=
        if (echo "${call##*.}" >&87) 2>/dev/null && read -r _ <&6; then
            exec 3<&0
            [ "$takes_input" = yes ] || exec 3</dev/null
            exec cat <&3 >&7 2>/dev/null 4<&- 5<&- 6<&- 8>&- &
            input=$!
            exec 7>&-
            exec cat <&5 >&2 4<&- 6<&- 8>&- &
            errors=$!
            exec 5<&-
            command cat <&4 6<&- 8>&-
            exec 4<&-
            read -r status <&6
            { kill -KILL "$input"; wait "$input" "$errors"; } 2>/dev/null
        fi
        [ -n "$status" ] || echo "$name: it runs outside the sandbox only while Caravan does" >&2
        exit "${status:-126}"
    )
}
