"""The system calls that the kernel hands to the host, which judges them and acts for the worker."""
