"""How large and how deep a job's data may be."""

import math
import sys

MAX_BYTES = 32 * 1024 * 1024
MAX_DEPTH = 100
MAX_NAME_BYTES = 1000

# The range of PostgreSQL's numeric type, which holds the numbers of jsonb.
MAX_WHOLE_DIGITS = 131_072
MAX_FRACTION_DIGITS = 16_383
MAX_EXPONENT = 2**30 - 2
MAX_INT_BITS = int(MAX_WHOLE_DIGITS * math.log2(10))

TOO_LARGE = f"is larger than the limit of {MAX_BYTES >> 20} MB; store it elsewhere and pass a reference"
TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels"


def surely_within_limits(encoded: bytes) -> bool:
    """Python writes no integer that is too long for jsonb, unless the program has lifted its cap."""
    return len(encoded) <= MAX_WHOLE_DIGITS or (
        len(encoded) <= MAX_BYTES and 0 < sys.get_int_max_str_digits() <= MAX_WHOLE_DIGITS
    )
