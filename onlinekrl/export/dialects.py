"""The header in double or in single precision. Its code is written with `double`, and translated for `float`."""

import re
import textwrap

import numpy as np

from onlinekrl.agent.protocol import LARGEST_INPUT
from onlinekrl.native.memory import Array

_MATHS = re.compile(r"\b(exp|sqrt|sin|cos|fabs|fmin|fmax|floor)\(")
_LITERAL = re.compile(r"(?<![\w.])\d+(\.\d*(e-?\d+)?|e-?\d+)(?![\w.])")


class Double:
    """The arithmetic of the learner itself."""

    largest_input = LARGEST_INPUT
    storage = ""
    preamble = """\
/* Where a double has 32 bits, or under -fsingle-precision-constant, export with dtype="float32". */
typedef char NAME_needs_64_bit_double__export_as_float32[sizeof(double) >= 8 && sizeof 1.0 >= 8 ? 1 : -1];
#define NAME_READ(entry) (entry)
"""

    def code(self, text: str, tables: dict[str, Array]) -> str:
        """C that was written for doubles, in this precision."""
        return text

    def table(self, key: str, values: Array) -> Array:
        """A table in this precision."""
        if np.isnan(values).any():
            raise ValueError(f"the agent's {key} hold NaN, so it cannot be exported")
        return values

    def number(self, value: float) -> str:
        """Text that C reads back as the same number."""
        return repr(float(value)).replace("inf", "HUGE_VAL")

    def declaration(self, key: str, table: Array) -> str:
        """The C that defines a table. C has no empty arrays, so one gets a row of zeros."""
        table = table if table.size else np.zeros(np.maximum(table.shape, 1))
        shape, storage = "".join(f"[{n}]" for n in table.shape), self.storage * (table.ndim > 1)
        return f"{self.code('static const double', {})} NAME_{key}{shape}{storage} = {self._initializer(table)};"

    def _initializer(self, table: Array) -> str:
        if table.ndim > 1:
            return "{\n" + "".join(f"    {self._initializer(row)},\n" for row in table) + "}"
        numbers = ", ".join(map(self.number, table.ravel()))
        return "{" + textwrap.fill(numbers, 100, subsequent_indent=" " * 5) + "}" if table.ndim else numbers


class Single(Double):
    """No double anywhere, for processors that would emulate it or that have none."""

    largest_input = 1e15  # Its square leaves room for a sum.
    storage = " NAME_FLASH"
    preamble = """\
#ifdef __AVR__ /* It would copy constants into its little RAM. */
#include <avr/pgmspace.h>
#define NAME_FLASH PROGMEM
#define NAME_READ(entry) pgm_read_float(&(entry))
#else
#define NAME_FLASH
#define NAME_READ(entry) (entry)
#endif

/* Some C libraries lack rintf, and emulate fmaf with doubles. */
static inline float NAME_fma(float a, float b, float c) { return a * b + c; }
static inline float NAME_rint(float value) { return (float)floorf(value + 0.5f); }
"""

    def code(self, text: str, tables: dict[str, Array]) -> str:
        """The casts are for avr-libc, whose `expf` and the like are its `exp`, of type double."""
        text = _LITERAL.sub(r"\g<0>f", re.sub(r"\bdouble\b", "float", text.replace("(double)(float)", "")))
        text = re.sub(r"\b(fma|rint)\(", r"NAME_\1(", _MATHS.sub(r"(float)\1f(", text))
        for key, table in tables.items():
            if table.ndim > 1:
                text = re.sub(rf"\bNAME_{key}(\[[^]]+\]){{{table.ndim}}}", r"NAME_READ(\g<0>)", text)
        return text

    def table(self, key: str, values: Array) -> Array:
        """Numbers that stand for "no limit" become the largest float."""
        size, limits = np.abs(super().table(key, values)), np.finfo(np.float32)
        if ((size > limits.max) & (size < LARGEST_INPUT)).any():
            raise ValueError(f"the agent's {key} are too large for float32: rescale its units, or export float64")
        return np.where(size < limits.tiny, 0.0, values.clip(limits.min, limits.max)).astype(np.float32)

    def number(self, value: float) -> str:
        """Text that C reads back as the same float."""
        return f"{np.float32(value)!s}f"


def dialect(dtype: object) -> Double:
    """The dialect for "float64" or "float32", or for NumPy's types of those names."""
    name = getattr(dtype, "__name__", None) or str(dtype)
    if name not in ("float64", "float32"):
        raise ValueError(f"dtype must be 'float64' or 'float32', not {dtype!r:.80}")
    return Double() if name == "float64" else Single()
