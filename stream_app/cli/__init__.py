"""The `stream-app` command: arguments, output and exit codes."""
