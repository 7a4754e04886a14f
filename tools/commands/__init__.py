"""One module for each subcommand, which it exposes as `command`, and the options that they share."""
