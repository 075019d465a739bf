"""Elevation files as users export them, and the grid that a resolved scenario stores."""

from pathlib import Path

import numpy as np
import pyproj
import pytest
import rasterio
import rasterio.shutil
from helpers import write_scenario
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from rasterio.transform import Affine

from hil.config.run_config import load_briefing, load_run_config
from hil.errors import InputError
from hil.scenario.terrain_schema import StoredTerrain, encode_elevations

LATITUDE, LONGITUDE = 36.5, -84.5
ORIGIN = {"latitude_deg": LATITUDE, "longitude_deg": LONGITUDE}
LOCAL_CRS = f"+proj=aeqd +lat_0={LATITUDE} +lon_0={LONGITUDE} +datum=WGS84"
POINTS = np.array([[-20.0, -20], [0, 0], [30, 55], [80, 10]])
TENNESSEE_FEET = "EPSG:2274"


def compute_plane(north, east):
    return 600 + 0.3 * north - 0.1 * east


def write_model(path="dem.tif", crs="EPSG:32616", cell=10.0, count=80, edit=lambda values: values, **options):
    """Write `compute_plane` around ORIGIN. `edit` maps metres to the stored values."""
    horizontal_crs = pyproj.CRS(crs).to_2d()
    transformer = pyproj.Transformer.from_crs(LOCAL_CRS, horizontal_crs, always_xy=True)
    x, y = transformer.transform(0, 0)
    transform = Affine(cell, 0, x - cell * count / 2, 0, -cell, y + cell * count / 2)
    rows, columns = np.indices((count, count)) + 0.5
    east, north = transformer.transform(*(transform @ (columns, rows)), direction="INVERSE")
    values = edit(compute_plane(north, east))
    attributes = {name: options.pop(name) for name in ("units", "scales", "offsets") if name in options}
    profile = {"dtype": "float32", "width": count, "height": count, "count": 1, "crs": crs} | options
    with rasterio.open(path, "w", "GTiff", transform=transform, **profile) as dataset:
        for name, value in attributes.items():
            setattr(dataset, name, [value])
        dataset.write(values.astype(profile["dtype"]), 1)


def add_void(size, value):
    def edit(values):
        values[36 : 36 + size, 41 : 41 + size] = value
        return values

    return edit


def load_site(terrain="dem.tif", **keys):
    return load_run_config(write_scenario(**{"origin": ORIGIN, "terrain": terrain, **keys}))


def assert_plane(run_config, tolerance_m=0.05):
    elevations_m = run_config.briefing.terrain.get_ground_heights(POINTS) + run_config.scenario.origin.altitude_m
    np.testing.assert_allclose(elevations_m, compute_plane(*POINTS.T), atol=tolerance_m)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"crs": "EPSG:4326", "cell": 1 / 3600},
        {"crs": "EPSG:3857", "tiled": True, "compress": "deflate"},
        {"units": "ft", "edit": lambda values: values / 0.3048},
        {"crs": TENNESSEE_FEET, "cell": 30.0, "units": "metre"},
        {"crs": f"{TENNESSEE_FEET}+6360", "cell": 30.0, "edit": lambda values: values * 3937 / 1200},
        {"dtype": "int16", "scales": 0.01, "offsets": 600, "edit": lambda values: np.rint(100 * (values - 600))},
    ],
    ids=["utm", "degrees", "mercator", "feet", "metres in feet", "vertical crs in feet", "scale and offset"],
)
def test_every_encoding_gives_the_same_ground(options):
    write_model(**options)
    assert_plane(load_site())


def test_srtm_tile_is_located_by_its_name():
    latitudes, longitudes = np.meshgrid(np.linspace(37, 36, 1201), np.linspace(-85, -84, 1201), indexing="ij")
    plane = compute_plane((latitudes - LATITUDE) * 110_968, (longitudes - LONGITUDE) * 89_596)
    np.rint(plane.clip(0, 2000)).astype(">i2").tofile("N36W085.hgt")
    assert_plane(load_site("N36W085.hgt"), 0.6)
    Path("N36W085.hgt").rename("tile.hgt")
    with pytest.raises(InputError, match="under its own name"):
        load_site("tile.hgt")


def test_undeclared_unit_in_a_crs_in_feet_must_be_stated():
    write_model(crs=TENNESSEE_FEET, cell=30.0, edit=lambda values: values / 0.3048)
    with pytest.raises(InputError, match=r"heights have no unit.*height_unit: ft"):
        load_site()
    assert_plane(load_site({"file": "dem.tif", "height_unit": "ft"}))


@pytest.mark.parametrize(("value", "nodata"), [(-9999, -9999), (-32768, None), (np.nan, None), (0, 0)])
def test_small_void_is_interpolated_and_large_void_is_refused(value, nodata):
    write_model(edit=add_void(2, value), nodata=nodata)
    run_config = load_site()
    assert_plane(run_config, 1.0)
    assert any("voids of" in note for note in run_config.notes)
    write_model(edit=add_void(20, value), nodata=nodata)
    with pytest.raises(InputError, match=r"has no elevation .* around 36\.\d+, -84\.\d+, inside the fence"):
        load_site()


def test_coarser_grid_keeps_a_narrow_peak():
    write_model(cell=0.5, count=600)
    with rasterio.open("dem.tif", "r+") as dataset:
        dataset.write(np.full((1, 1), 640, "float32"), 1, window=((240, 241), (360, 361)))
    run_config = load_site()
    heights_m = run_config.briefing.terrain.grid.heights_m + run_config.scenario.origin.altitude_m
    north_m, east_m = run_config.briefing.terrain.grid.compute_node_positions()
    assert heights_m[np.hypot(north_m - 30, east_m - 30) < 6].max() == pytest.approx(640, abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 12}, "does not cover the fence.*It spans latitude 36.49"),
        ({"dtype": "uint8"}, "like an image or a hillshade"),
        ({"cell": 1000.0}, "can hide a hill"),
        ({"units": "fathom"}, "height unit 'fathom' is unknown"),
    ],
)
def test_unusable_model_is_refused_with_its_cause(options, message):
    write_model(**options)
    with pytest.raises(InputError, match=f"terrain: .*dem.tif: .*{message}"):
        load_site()


def test_gdal_reads_no_other_file():
    write_model("other.tif")
    rasterio.shutil.copy("other.tif", "dem.tif", driver="VRT")
    with pytest.raises(InputError, match="cannot be read"):
        load_site()
    write_model()
    Path("dem.tif.aux.xml").write_text(
        '<PAMDataset><PAMRasterBand band="1"><Scale>2</Scale></PAMRasterBand></PAMDataset>'
    )
    assert_plane(load_site())


@pytest.mark.parametrize("size", [0, 100, 9000])
def test_truncated_file_is_refused(size):
    write_model()
    Path("dem.tif").write_bytes(Path("dem.tif").read_bytes()[:size])
    with pytest.raises(InputError, match=r"dem.tif"):
        load_site()


def test_stored_grid_is_refused_for_another_site():
    write_model()
    stored_terrain = load_site().dump_scenario()["terrain"]
    assert_plane(load_site(stored_terrain))
    for keys in ({"area": {"north_m": 600, "east_m": 60}}, {"origin": ORIGIN | {"latitude_deg": 36.6}}):
        with pytest.raises(InputError, match=r"another origin or a smaller site.*dem.tif"):
            load_site(stored_terrain, **keys)
    with pytest.raises(InputError, match="elevations: "):
        load_site(stored_terrain | {"elevations": stored_terrain["elevations"][:-8]})


@given(arrays(np.int64, st.tuples(st.integers(2, 6), st.integers(2, 6)), elements=st.integers(-50_000, 900_000)))
def test_stored_elevations_round_trip(elevations_cm):
    row_count, column_count = elevations_cm.shape
    fields = {
        "source": "",
        "south_m": 0,
        "west_m": 0,
        "spacing_m": 1,
        "elevations": encode_elevations(elevations_cm / 100),
    }
    terrain = StoredTerrain(**ORIGIN, **fields, row_count=row_count, column_count=column_count)
    assert (terrain.decode_elevations() == elevations_cm / 100).all()


def test_generated_ridge_has_its_height_and_depends_on_its_own_seed():
    def generate_heights(seed=0, **keys):
        terrain = load_briefing("recon", {"seed": seed, "terrain": {"ridge_height_m": 50, **keys}}).terrain
        return terrain.get_ground_heights(np.array([[150.0, 0], [150, 300], [-50, 0], [350, 0]])).tolist()

    assert generate_heights(roughness_m=0) == pytest.approx([50, 50, 0, 0], abs=0.1)
    assert generate_heights(seed=1) == generate_heights() != generate_heights(roughness_m=0)


@pytest.mark.parametrize(
    ("name", "template", "position"),
    [
        ("site.geojson", '{{"type": "Polygon", "coordinates": [[{}]]}}', "[{0}, {1}, {2}]"),
        (
            "site.kml",
            "<kml><Placemark><Polygon><outerBoundaryIs><LinearRing><coordinates>{}</coordinates></LinearRing>"
            "</outerBoundaryIs></Polygon></Placemark></kml>",
            "{0},{1},{2}",
        ),
        ("site.gpx", "<gpx><trk><trkseg>{}</trkseg></trk></gpx>", '<trkpt lon="{0}" lat="{1}"><ele>{2}</ele></trkpt>'),
    ],
)
def test_map_with_relief_and_no_terrain_gets_a_note(name, template, position):
    for top_m, note_count in ((700, 1), (602, 0)):
        ring = [(8, 47, 600), (8.001, 47, 600), (8.001, 47.001, top_m), (8, 47.001, 600), (8, 47, 600)]
        separator = "," if name.endswith("json") else " "
        Path(name).write_text(template.format(separator.join(position.format(*vertex) for vertex in ring)))
        notes = load_run_config("recon", {"area": name, "policy": "scripted"}).notes
        assert sum("altitudes range from 600 m to 700 m" in note for note in notes) == note_count
