import socket
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pyproj
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from map_builders import make_feature, make_square, write_geojson, write_zip
from pyogrio import raw

import hil
from hil.scenario.maps.reading import read_map

FIELD = make_square(300)
ZONE = make_square(100)


def project_ring(ring, crs):
    transformer = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True)
    return np.column_stack(transformer.transform(*np.transpose(ring)))


def write_layer(path, layer, ring, crs):
    geometries = shapely.to_wkb([shapely.Polygon(project_ring(ring, crs))])
    raw.write(path, geometries, [np.array(["Süd"], object)], ["label"], layer=layer, crs=crs, geometry_type="Polygon")


def format_ring(ring, separator=","):
    positions = " ".join(f"{longitude}{separator}{latitude}" for longitude, latitude in ring)
    return f"<LinearRing><coordinates>{positions}</coordinates></LinearRing>"


def format_placemark(ring, children="", holes="", separator=","):
    polygon = f"<Polygon><outerBoundaryIs>{format_ring(ring, separator)}</outerBoundaryIs>{holes}</Polygon>"
    return f"<Placemark>{children}{polygon}</Placemark>"


def write_kml(body=None, encoding="utf-8"):
    if body is None:
        body = f"<Folder><name>No-fly zones</name><Folder>{format_placemark(ZONE)}</Folder></Folder>"
    document = f"<Document><name>Süd no-fly</name>{format_placemark(FIELD)}{body}</Document>"
    text = f'<?xml version="1.0" encoding="{encoding}"?><kml xmlns="http://earth.google.com/kml/2.1">{document}</kml>'
    Path("map.kml").write_text(text, encoding)
    return "map.kml"


def write_kmz():
    return write_zip("map.kmz", {"doc.kml": Path(write_kml()).read_bytes(), "files/icon.png": b""})


def write_gpx():
    def format_points(tag, ring):
        return "".join(f'<{tag} lon="{longitude}" lat="{latitude}"/>' for longitude, latitude in ring)

    Path("map.gpx").write_text(
        f'<gpx xmlns="http://www.topografix.com/GPX/1/0"><rte><name>No fly</name>{format_points("rtept", ZONE)}</rte>'
        f"<trk><trkseg>{format_points('trkpt', FIELD)}</trkseg></trk>"
        f"<trk><trkseg>{format_points('trkpt', ZONE[:3])}</trkseg></trk></gpx>"
    )
    return "map.gpx"


def write_shapefiles(replacements=None):
    with tempfile.TemporaryDirectory() as directory:
        write_layer(Path(directory, "field.shp"), "field", FIELD, "EPSG:2056")
        write_layer(Path(directory, "no_fly.shp"), "no_fly", ZONE, "EPSG:3857")
        members = {path.name: path.read_bytes() for path in sorted(Path(directory).iterdir())} | (replacements or {})
    members = {f"export/{name.upper()}": content for name, content in members.items() if content is not None}
    return write_zip("map.zip", members | {"__MACOSX/export/._field.shp": b"metadata"})


def write_geopackage(script=""):
    Path("map.gpkg").unlink(missing_ok=True)
    write_layer("map.gpkg", "field", FIELD, "EPSG:32632")
    write_layer("map.gpkg", "obstacles", ZONE, "EPSG:3857")
    with closing(sqlite3.connect("map.gpkg")) as database:
        database.executescript(script)
    return "map.gpkg"


def write_projected_geojson():
    return write_geojson(
        make_feature("Polygon", [project_ring(FIELD, "EPSG:32632").tolist()]),
        make_feature("Polygon", [project_ring(ZONE, "EPSG:32632").tolist()], title="No fly"),
        crs={"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32632"}},
    )


WRITERS = [write_kml, write_kmz, write_gpx, write_shapefiles, write_geopackage, write_projected_geojson]


@pytest.mark.parametrize("write_map", WRITERS)
def test_format_gives_area_zone_and_origin_regardless_of_file_name(write_map):
    resolved = hil.check("recon", Path(write_map()).rename("vsicurl!map.vrt"))
    assert resolved["area_m2"] == pytest.approx(80_000, rel=0.001)
    assert len(resolved["no_fly_m"]) == 1
    assert [resolved["origin"][key] for key in ("longitude_deg", "latitude_deg")] == pytest.approx(
        [8.5, 47.4], abs=5e-4
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "iso-8859-1"])
@pytest.mark.parametrize(
    "mark",
    [
        "<description><![CDATA[<p>No fly</p>]]></description>",
        '<ExtendedData><Data name="no_fly"><value>true</value></Data></ExtendedData>',
        '<name>NFZ</name><ExtendedData><Data name="Name"><value>Pond</value></Data></ExtendedData>',
        '<ExtendedData><SchemaData><SimpleData name="rule">PROHIBITED</SimpleData></SchemaData></ExtendedData>',
    ],
)
def test_kml_marks_are_read_in_any_encoding(mark, encoding):
    keys, _ = read_map(Path(write_kml(format_placemark(ZONE, mark, separator=", "), encoding)))
    assert shapely.Polygon(keys["no_fly_m"][0]).area == pytest.approx(10_000, rel=0.001)


def test_kml_keeps_all_holes_and_radius_and_lists_empty_geometry():
    holes = "".join(format_ring(make_square(20, shift_m=shift_m)) for shift_m in (370, 430))
    body = format_placemark(make_square(100, shift_m=400)[:4], holes=f"<innerBoundaryIs>{holes}</innerBoundaryIs>")
    body += format_placemark([])
    body += (
        '<Placemark><name>NFZ</name><ExtendedData><Data name="radius_m"><value>15</value></Data></ExtendedData>'
        "<Point><coordinates>8.5,47.4,0</coordinates></Point></Placemark>"
    )
    keys, notes = read_map(Path(write_kml(body)))
    assert len(keys["area"]["polygons_m"][1]) == 3
    assert keys["no_fly_circles_m"][0][2] == 15
    assert notes == ["map.kml: not used: features[3]: no geometry"]


def test_kml_linear_ring_can_be_a_zone():
    keys, _ = read_map(Path(write_kml(f"<Placemark><name>No fly</name>{format_ring(ZONE)}</Placemark>")))
    assert shapely.Polygon(keys["no_fly_m"][0]).area == pytest.approx(10_000, rel=0.001)


def test_shapefile_without_prj_must_be_in_degrees():
    with pytest.raises(hil.InputError, match=r"field\[1\]: the coordinates are not degrees"):
        read_map(Path(write_shapefiles({"field.prj": None})))


def write_file(content, name="map.kml"):
    Path(name).write_bytes(content)
    return name


VIEW_LAYER = """
    CREATE VIEW endless AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT geom FROM field, n;
    INSERT INTO gpkg_geometry_columns VALUES ('endless', 'geom', 'POLYGON', 32632, 0, 0);
"""


@pytest.mark.parametrize(
    ("write_map", "expected_error"),
    [
        (lambda: write_file(b"<OGRVRTDataSource/>"), "root element <OGRVRTDataSource>"),
        (lambda: write_file(b'<!DOCTYPE kml [<!ENTITY a SYSTEM "other.txt">]><kml>&a;</kml>'), "DOCTYPE"),
        (lambda: write_file(b"<kml>" + b"<Folder>" * 100), "64 levels"),
        (lambda: write_file(b"II*\0" + bytes(100)), "GeoTIFF"),
        (lambda: write_file(b"ULog\x01\x12\x35" + bytes(100)), "ULog"),
        (lambda: write_zip("map.zip", {"xl/workbook.xml": b""}), "Excel"),
        (lambda: write_zip("map.kmz", {"doc.kml": bytes(64_000_001)}), "decompresses past the limit of 64 MB"),
        (lambda: write_kml(format_placemark(ZONE).replace(".", ",")), "decimal points"),
        (lambda: write_kml(format_placemark(ZONE, "<name>Pond</name>")), r"\(Pond\): lies inside"),
        (lambda: write_kml("<Placemark><Polygon><coordinates>1,2</coordinates></Polygon></Placemark>"), "invalid"),
        (lambda: write_kml(format_placemark(ZONE).replace("Polygon", "polygon")), "invalid geometry"),
        (lambda: write_shapefiles({"field.dbf": None}), r"field\.dbf is missing"),
        (lambda: write_shapefiles({"field.shp": b"<OGRVRTDataSource/>"}), "is damaged"),
        (lambda: write_shapefiles({"field.prj": b'EXTENSION["PROJ4","+init=other:1"]'}), "refers to another file"),
        (lambda: write_geopackage(VIEW_LAYER), "endless: is a view"),
        (lambda: write_geopackage("ALTER TABLE field ADD large AS (zeroblob(1e9))"), "computed column"),
        (lambda: write_geojson(*[{}] * 50_001), "50,000 features"),
    ],
)
def test_invalid_or_unbounded_file_is_rejected(write_map, expected_error):
    with pytest.raises(hil.InputError, match=expected_error):
        read_map(Path(write_map()))


def test_links_are_not_followed():
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/other.kml"
        other_path = Path(write_kml()).rename("other.kml").resolve()
        body = "".join(f"<NetworkLink><Link><href>{href}</href></Link></NetworkLink>" for href in (url, other_path))
        keys, notes = read_map(Path(write_kml(body)))
        assert keys["no_fly_m"] == []
        assert sum("NetworkLink" in note for note in notes) == 2
        with pytest.raises(hil.InputError, match="links are not followed"):
            read_map(Path(write_geojson(crs={"type": "link", "properties": {"href": url}})))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("write_map", WRITERS)
def test_corrupted_file_parses_or_raises_input_error(write_map):
    path = Path(write_map())
    original = path.read_bytes()

    @settings(max_examples=60)
    @given(st.integers(0, len(original) - 1), st.binary(min_size=1, max_size=4), st.booleans())
    def check_mutation(offset, replacement, is_truncated):
        path.write_bytes(
            original[:offset] + replacement + (b"" if is_truncated else original[offset + len(replacement) :])
        )
        try:
            keys, _ = read_map(path)
        except hil.InputError as error:
            assert path.name in str(error)
        else:
            assert keys["area"]["polygons_m"]

    check_mutation()
