"""Parses lists of parameters, as ground stations and PX4's shell write them."""

import math
import re

NAME_PATTERN = r"[A-Za-z][A-Za-z0-9_]{0,15}"
"""MAVLink limits a name to 16 characters."""
MAX_LINE_LENGTH = 1000

_SEPARATOR = r"[\s,;]+"
_NAME = f"(?P<name>{NAME_PATTERN})"
_VALUE = r"(?P<value>[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf))"
_LINE_FORMATS = [
    re.compile(pattern, re.IGNORECASE | re.ASCII)
    for pattern in (
        # QGroundControl: vehicle, component, name, value and type.
        rf"\d+{_SEPARATOR}(?P<component>\d+){_SEPARATOR}{_NAME}{_SEPARATOR}{_VALUE}{_SEPARATOR}\d+",
        # `param show`: flags, name, indices and value.
        rf"(?:[x+*l] +)*{_NAME} \[-?\d+,\d+\] : {_VALUE}",
        # Mission Planner, MAVProxy, `param show-for-airframe` and start-up scripts.
        rf"(?:param +set(?:-default)? +)?{_NAME}[\s,;:=]+{_VALUE}",
    )
]
_SHELL_OUTPUT = re.compile(r"(?:nsh|pxh)>|Symbols:|\d+(?:/\d+)? parameters ")
_AUTOPILOT_COMPONENT = 1


def parse_parameters(text: str) -> dict[str, float]:
    """Return the autopilot's values by upper-case name. Those of other components, such as a gimbal, are left out.

    `#` starts a comment. Lines without a digit above the first parameter are a title or a header.

    Raises:
        ValueError: A line is in no known format, or gives a parameter a second value. The message has its number.
    """
    values: dict[str, float] = {}
    for line_number, raw_line in enumerate(text.splitlines(), 1):
        line = raw_line.partition("#")[0].replace('"', "").strip().strip(",;\t ")
        if len(line) > MAX_LINE_LENGTH:
            raise ValueError(f"line {line_number}: is longer than {MAX_LINE_LENGTH:,} characters")
        match = next(filter(None, (line_format.fullmatch(line) for line_format in _LINE_FORMATS)), None)
        if match is None:
            is_header = not values and not re.search(r"[\d_]", line)
            if not line or is_header or _SHELL_OUTPUT.match(line):
                continue
            raise ValueError(
                f"line {line_number}: {line[:60]!r} is not a parameter. Expected QGroundControl's five columns, "
                "NAME,VALUE or the output of `param show`, with a decimal point"
            )
        if int(match.groupdict().get("component", _AUTOPILOT_COMPONENT)) != _AUTOPILOT_COMPONENT:
            continue
        name = match["name"].upper()
        value = float(match["value"])
        if values.setdefault(name, value) != value and not math.isnan(value):
            raise ValueError(f"line {line_number}: {name} is {value:g}, but {values[name]:g} above. Keep one")
    return values
