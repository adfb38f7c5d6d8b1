"""The built-in plugins. They use only llmload.hooks, as anyone's would."""
