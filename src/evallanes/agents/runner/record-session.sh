#!/bin/sh
# record-session ROLE FORMAT PROGRAM [ARGUMENT...]
# Runs the program, forwards its output and exit code, and records it as one session.
exit_with_usage() { echo "usage: record-session ROLE acp|claude-code|codex|opencode|pi PROGRAM [ARGUMENT...]" >&2; exit 2; }
get_timestamp() { date +%s.%N | sed 's/\.[^0-9]*$//'; }  # Some implementations of date lack %N.

[ $# -ge 3 ] || exit_with_usage
role=$1 format=$2
shift 2
case $role in '' | *[\"\\]*) exit_with_usage ;; esac
case $format in acp | claude-code | codex | opencode | pi) ;; *) exit_with_usage ;; esac

output_directory=$(dirname "$0")/output
stream=$(mktemp "$output_directory/stream.XXXXXX") || exit
start=$(get_timestamp)
{ "$@"; echo $? >"$stream.exit"; } | tee "$stream"
printf '{"role": "%s", "start": %s, "end": %s, "stream": {"format": "%s", "path": "%s"}}\n' \
    "$role" "$start" "$(get_timestamp)" "$format" "${stream##*/}" >>"$output_directory/recorded-sessions.jsonl"
exit "$(cat "$stream.exit")"
