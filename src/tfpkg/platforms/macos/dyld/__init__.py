"""A model of dyld, the loader of macOS."""
