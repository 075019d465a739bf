"""ZIP archives: KMZ files and zipped shapefiles."""

import io
import zipfile
import zlib
from pathlib import PurePosixPath

import numpy as np

from hil.errors import InputError
from hil.scenario.file_formats import identify_format
from hil.scenario.maps.contents import MAX_MAP_BYTES, MapContents
from hil.scenario.maps.gdal_layers import MAX_LAYER_COUNT, read_layer, stage_dataset
from hil.scenario.maps.xml_formats import read_xml

SHAPEFILE_MAGIC = b"\0\0\x27\x0a"
_SHAPEFILE_HEADER_BYTES = 100
_SHAPEFILE_EXTENSIONS = (".shp", ".shx", ".dbf", ".prj", ".cpg")
_OTHER_MAP_EXTENSIONS = (".geojson", ".json", ".plan", ".gpx", ".gpkg", ".kmz", ".zip")


def read_archive(content: bytes, contents: MapContents) -> None:
    """Add every KML document and every shapefile of a ZIP archive to `contents`."""
    try:
        datasets = _extract_datasets(content, contents)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError) as error:
        raise InputError(f"{contents.path}: is a damaged or encrypted ZIP archive: {error}") from error
    layer_count = sum((".kml" in files) + (".shp" in files) for files in datasets.values())
    if not layer_count:
        actual_format = identify_format(contents.path) or "a ZIP archive"
        raise InputError(f"{contents.path}: is {actual_format}, with no .kml or .shp file. Give the map file itself")
    if layer_count > MAX_LAYER_COUNT:
        raise InputError(f"{contents.path}: has {layer_count} layers; the limit is {MAX_LAYER_COUNT}")
    for stem, files in datasets.items():
        if ".kml" in files:
            read_xml(files[".kml"], contents)
        if ".shp" in files:
            _read_shapefile(stem.name, files, contents)


def _extract_datasets(content: bytes, contents: MapContents) -> dict[PurePosixPath, dict[str, bytes]]:
    """Return the members' content by stem and extension. Member names never become paths on disk."""
    datasets: dict[PurePosixPath, dict[str, bytes]] = {}
    total_bytes = 0
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for member in archive.infolist():
            name = PurePosixPath(member.filename.lower())
            if name.suffix in _OTHER_MAP_EXTENSIONS:
                contents.unused.append(f"{member.filename}: only KML and shapefiles are read from an archive")
            if name.suffix not in (".kml", *_SHAPEFILE_EXTENSIONS) or name.name.startswith("._"):  # macOS metadata.
                continue
            total_bytes += member.file_size
            if total_bytes > MAX_MAP_BYTES:
                raise InputError(f"{contents.path}: decompresses past the limit of {MAX_MAP_BYTES // 10**6} MB")
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                # zipfile bounds the output of these two methods only.
                raise contents.create_error(member.filename, "is not compressed with Deflate. Zip it again")
            with archive.open(member) as file:
                datasets.setdefault(name.with_suffix(""), {})[name.suffix] = file.read(member.file_size + 1)
    return datasets


def _read_shapefile(name: str, files: dict[str, bytes], contents: MapContents) -> None:
    location = f"{name}.shp"
    for extension in (".shx", ".dbf"):  # Without the .dbf, the marks of zones would be lost.
        if extension not in files:
            raise contents.create_error(location, f"{name}{extension} is missing. Zip the .shp, .shx, .dbf and .prj")
    index = files[".shx"][_SHAPEFILE_HEADER_BYTES:]
    # Each index entry is an offset and a length in 16-bit words. Entries that overlap would multiply the data.
    entries = np.frombuffer(index, ">u4", len(index) // 8 * 2).reshape(-1, 2).astype(np.int64)
    indexed_bytes = 2 * max(entries[:, 1].sum(), entries.sum(1).max(initial=0) + 4)
    dbf_record_count = int.from_bytes(files[".dbf"][4:8], "little")
    if not files[".shp"].startswith(SHAPEFILE_MAGIC) or indexed_bytes > len(files[".shp"]):
        raise contents.create_error(location, "is damaged, or does not match its .shx. Export it again")
    if dbf_record_count != len(entries):
        raise contents.create_error(location, f"has {len(entries)} shapes but {dbf_record_count} rows in its .dbf")
    contents.check_crs_definition(files.get(".prj", b"").decode("latin-1"), f"{name}.prj")
    staged_files = {extension: files[extension] for extension in _SHAPEFILE_EXTENSIONS if extension in files}
    with stage_dataset(contents, staged_files) as path:
        read_layer(contents, path, 0, name)
