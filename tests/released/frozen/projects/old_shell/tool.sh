#!/bin/sh
# Reads {"tool": NAME, "arguments": {...}} on stdin, and prints one JSON value.
set -eu
request=$(tr -d '\n')

# Prints a string of the request, still escaped as JSON. For nested values, use jq.
field() {
  printf '%s\n' "$request" | sed -nE 's/.*"'"$1"'" *: *"(([^"\\]|\\.)*)".*/\1/p'
}

# Makes other text safe to put inside a JSON string.
escape() {
  printf '%s\n' "$1" | sed 's/["\\]/\\&/g' | tr -d '[:cntrl:]'
}

case $(field tool) in
  hello)
    name=$(field name)
    greeting=$(escape "${OLD_SHELL_GREETING:-Hello}")
    printf '{"message": "%s, %s!"}\n' "$greeting" "${name:-world}"
    ;;
  *)
    echo '{"error": "The manifest lists a tool that tool.sh does not have."}'
    exit 1
    ;;
esac
