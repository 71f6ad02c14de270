"""One module for each format, each an implementation of the hook `lulu_read_plugin`."""
