"""The commands. Each module defines `command` and is imported only when it is asked for."""
