"""Identify a file's format from its content, for error messages."""

import re
import zipfile
from pathlib import Path

from hil.errors import InputError

ULOG = "a PX4 ULog"
MCAP = "an MCAP recording"
TLOG = "a MAVLink .tlog"

_HEADER_BYTES = 4096
_MIN_SIGNATURE_BYTES = 3  # Nonzero bytes only. Shorter or all-zero signatures match unrelated files.
_XML_PROLOG = rb"(?is)(\xef\xbb\xbf)?\s*(<[?!][^>]*>\s*)*"
# Formats that puremagic does not know, or does not distinguish from their container.
_SIGNATURES = {
    ULOG: rb"ULog\x01\x12\x35",
    MCAP: rb"\x89MCAP",
    TLOG: rb"(?s)\x00[\x00-\x0f].{6}[\xfd\xfe]",
    "an ArduPilot DataFlash log": rb"\xa3\x95\x80",
    "a GeoPackage": rb"(?s)SQLite format 3\x00.{52}GP",
    "a TIFF or GeoTIFF image": rb"II[*+]\x00|MM\x00[*+]",
    "a shapefile": rb"\x00\x00\x27\x0a",
    "an Excel 97 workbook or another legacy Office document": rb"\xd0\xcf\x11\xe0",
    "a KML map": _XML_PROLOG + rb"<kml\b",
    "a GPX file": _XML_PROLOG + rb"<gpx\b",
    "an HTML page": _XML_PROLOG + rb"<html\b",
    "an RTF document": rb"\{\\rtf",
}
_ZIP_MEMBER_SUFFIXES = {
    "xl/workbook.xml": "an Excel workbook",
    "word/document.xml": "a Word document",
    "content.xml": "an OpenDocument file",
    "data.pkl": "a PyTorch checkpoint",
    ".kml": "a KMZ map",
    ".shp": "a zipped shapefile",
}


def identify_format(path: Path) -> str | None:
    """Return the format's name with its article, or None for plain text, a pipe or an unknown format."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            header = file.read(_HEADER_BYTES)
    except OSError:
        return None
    for name, signature in _SIGNATURES.items():
        if re.match(signature, header):
            return name
    if header.startswith(b"PK\x03\x04"):
        return _identify_zip_format(path)
    is_utf16 = header.startswith((b"\xff\xfe", b"\xfe\xff"))
    if is_utf16 or not (b"\0" in header or header.startswith(b"%PDF")):
        return None
    import puremagic

    for match in puremagic.magic_string(header):
        if len(match.byte_match.replace(b"\0", b"")) >= _MIN_SIGNATURE_BYTES:
            return f"a binary file ({match.name})"
    return None


def _identify_zip_format(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member.lower() for member in archive.namelist()]
    except zipfile.BadZipFile, OSError, ValueError, NotImplementedError:
        return "a damaged ZIP archive"
    for suffix, name in _ZIP_MEMBER_SUFFIXES.items():
        if any(member.endswith(suffix) for member in members):
            return name
    return "a ZIP archive"


def reject_known_format(path: Path, expected_format: str) -> None:
    """Raise InputError if the file has a format that `identify_format` knows.

    Args:
        path: A file that its reader could not parse.
        expected_format: What the reader accepts, with its article, such as "a YAML file".
    """
    if actual_format := identify_format(path):
        raise InputError(f"{path}: is {actual_format}, not {expected_format}")
