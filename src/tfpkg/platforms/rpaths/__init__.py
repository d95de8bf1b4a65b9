"""The rules on RPATHs, and their repair, as far as they are the same for every loader."""
