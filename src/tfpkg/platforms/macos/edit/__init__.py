"""Changes to the load commands of Mach-O files, and the checks that follow them."""
