"""The subcommands of `llmload`."""
