"""A terminal's colour for each step that is not normal, worst first."""

ORANGE = 208  # of the 256 colours
COLOURS: dict[str, str | int] = {"fire": "red", "urgent": ORANGE, "warning": "yellow", "blind": "magenta"}
