"""Each command's flags. A command is imported when it runs, to keep start-up short."""
