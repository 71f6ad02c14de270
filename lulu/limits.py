"""Every fixed limit on an input, in one place. docs/limits.md lists them for users."""

KIB = 1 << 10
MIB = 1 << 20

# Files that people write
DOCUMENT_BYTES = 1 * MIB
FILE_BYTES = 5 * MIB
PLUGIN_BYTES = 50 * MIB
PLUGIN_FILES = 5000
PLUGIN_DEPTH = 16

# Tools
TOOLS_PER_PLUGIN = 1000
DESCRIPTION_CHARS = 16 * KIB
SCHEMA_NODES = 20_000
NESTING = 64
CHECK_SECONDS = 1.0

# Calls
INPUT_BYTES = 8 * MIB
RESULT_CHARS = 50_000
REPORTS_PER_CALL = 100

# Connections
CONNECTIONS_PER_WORKER = 256
DIAL_SECONDS = 30
