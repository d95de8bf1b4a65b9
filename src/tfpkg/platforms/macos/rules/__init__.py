"""The rules that hold only on macOS, and its part in those on RPATHs."""
