"""File formats, encodings and invisible characters in users' files."""

import gzip
import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hil.errors import InputError
from hil.policy.bundle import OnnxGraph
from hil.scenario.file_formats import identify_format
from hil.scenario.loading import dump_yaml, parse_yaml, read_json_object, read_text, read_yaml


def create_zip(*members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for member in members:
            archive.writestr(member, "content")
    return buffer.getvalue()


OTHER_FORMATS = {
    "ULog": b"ULog\x01\x12\x35\x01" + bytes(8),
    "MCAP": b"\x89MCAP0\r\n",
    "tlog": (1_700_000_000_000_000).to_bytes(8) + b"\xfd\x09",
    "GeoTIFF": b"II*\x00\x08\x00\x00\x00",
    "GeoPackage": b"SQLite format 3\x00" + bytes(52) + b"GPKG",
    "KMZ": create_zip("doc.kml"),
    "zipped shapefile": create_zip("field.dbf", "FIELD.SHP"),
    "Excel workbook": create_zip("[Content_Types].xml", "xl/workbook.xml"),
    "a ZIP archive": create_zip("notes.txt"),
    "damaged ZIP": create_zip("doc.kml")[:40],
    "KML": b'<?xml version="1.0"?>\n<kml xmlns="http://www.opengis.net/kml/2.2"/>',
    "GZIP": gzip.compress(b"task: rescue"),
    "Portable Network Graphics": b"\x89PNG\r\n\x1a\n" + bytes(20),
    "NUL bytes": b"task: rescue\n" + bytes(20),
}


@pytest.mark.parametrize("read", [read_text, read_yaml, lambda path: read_json_object(path, 10**6, "Give GeoJSON")])
@pytest.mark.parametrize("name", OTHER_FORMATS)
def test_error_names_actual_format(read, name):
    Path("input").write_bytes(OTHER_FORMATS[name])
    with pytest.raises(InputError, match=name):
        read(Path("input"))


@pytest.mark.parametrize("size_bytes", [2, 16, 5000])
def test_all_zero_file_has_no_format(size_bytes):
    Path("input").write_bytes(bytes(size_bytes))
    assert identify_format(Path("input")) is None


def test_size_error_names_actual_format():
    Path("input").write_bytes(OTHER_FORMATS["GeoTIFF"])
    os.truncate("input", 17_000_000)
    with pytest.raises(InputError, match=r"limit of 16 MB.*GeoTIFF"):
        read_yaml(Path("input"))


def test_legacy_encoding_is_rejected():
    Path("input").write_bytes("name: Zürich".encode("cp1252"))
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_yaml(Path("input"))


@given(
    st.dictionaries(st.text(min_size=1), st.text() | st.integers() | st.lists(st.booleans()), max_size=4),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_yaml_round_trips_in_unicode_encodings(document, encoding):
    Path("input").write_bytes(dump_yaml(document).encode(encoding))
    assert read_yaml(Path("input")) == document


@given(st.sampled_from([b"", *OTHER_FORMATS.values()]), st.integers(0, 200), st.binary(max_size=40))
def test_arbitrary_bytes_parse_or_raise_input_error(prefix, length, suffix):
    Path("input").write_bytes(prefix[:length] + suffix)
    try:
        assert isinstance(read_yaml(Path("input")), dict)
    except InputError as error:
        assert str(error).startswith("input: ")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("area:\n\tnorth_m: 1\n", "Line 2 is indented with a tab"), ("name:\xa0a\ntask: b\n", "Line 1 holds a no-break")],
)
def test_error_names_invalid_whitespace(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_yaml(text.encode(), "file")


def test_onnx_graph_with_external_weights_is_rejected():
    np.ones(4096, np.float32).tofile("weights.bin")
    # y = Max(x, w), with w's 4096 floats in weights.bin. As bytes, since onnx is slow to import.
    model = (
        "08093a5e0a0e0a01780a017712017922034d617812036163742a2308802010014201776a170a086c6f636174696f6e120b7765696768"
        "74732e62696e70015a100a0178120b0a09080112050a0308802062100a0179120b0a09080112050a0308802042040a001012"
    )
    Path("act.onnx").write_bytes(bytes.fromhex(model))
    with pytest.raises(InputError, match="weights inside it"):
        OnnxGraph(Path("act.onnx"))


def test_onnx_runtime_telemetry_variable_is_set():
    assert "ORT_DISABLE_TELEMETRY" in os.environ
