"""macOS: Mach-O files, and dyld, which loads them."""
