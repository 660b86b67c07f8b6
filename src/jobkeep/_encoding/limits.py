"""How large and how deep a job's data may be."""

MAX_BYTES = 32 * 1024 * 1024
MAX_DEPTH = 100
MAX_NAME_BYTES = 1000

TOO_LARGE = f"is larger than the limit of {MAX_BYTES >> 20} MB; store it elsewhere and pass a reference"
TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels"
