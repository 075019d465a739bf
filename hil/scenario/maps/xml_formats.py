"""KML and GPX. The XML is reduced to its features, and GDAL reads the result."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from hil.errors import InputError
from hil.scenario.maps.contents import MAX_NESTING_DEPTH, MapContents
from hil.scenario.maps.gdal_layers import FOLDER_FIELD, MAX_FIELD_COUNT, read_layer, stage_dataset

MAX_ELEMENT_COUNT = 1_000_000
_KML_GEOMETRIES = ("Point", "LineString", "LinearRing", "Polygon", "MultiGeometry")
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_KML_POSITION = re.compile(rf"(?>{_NUMBER})(?:,(?>{_NUMBER})){{1,2}},?")
_GPX_LAYERS = {"wpt": "waypoints", "rte": "routes", "trk": "tracks"}
# GDAL selects a driver from the first kilobytes. With this padding, none of them come from the user's file.
_HEADER_PADDING = " " * 65536


class _BoundedTreeBuilder(ElementTree.TreeBuilder):
    """Builds a tree without namespaces, and refuses DTDs and excessive size."""

    def __init__(self) -> None:
        super().__init__()
        self._depth = 0
        self._element_count = 0

    def doctype(self, name: str, public_id: str, system_id: str) -> None:
        raise ValueError("a DOCTYPE can define entities, and is not accepted. Remove it")

    def start(self, tag: str, attributes: dict[str, str]) -> Element:
        self._depth += 1
        self._element_count += 1
        if self._depth > MAX_NESTING_DEPTH or self._element_count > MAX_ELEMENT_COUNT:
            raise ValueError(f"exceeds the limits of {MAX_NESTING_DEPTH} levels and {MAX_ELEMENT_COUNT:,} elements")
        retained = {key: attributes[key] for key in ("name", "lat", "lon") if key in attributes}
        return super().start(tag.rpartition("}")[2], retained)

    def end(self, tag: str) -> Element:
        self._depth -= 1
        return super().end(tag.rpartition("}")[2])


def read_xml(content: bytes, contents: MapContents) -> None:
    """Add the features of a KML or GPX document to `contents`."""
    try:
        root = ElementTree.fromstring(content.lstrip(), ElementTree.XMLParser(target=_BoundedTreeBuilder()))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{contents.path}: invalid XML: {error}") from error
    if root.tag == "gpx":
        _read_gpx(root, contents)
    elif root.tag in ("kml", "Document", "Folder", "Placemark"):
        _read_kml(root, contents)
    else:
        raise InputError(f"{contents.path}: is XML with the root element <{root.tag[:60]}>, not KML or GPX")


def _read_kml(root: Element, contents: MapContents) -> None:
    """Flatten the folders into one layer, because pyogrio parses the whole file again for each layer."""
    output = Element("kml", xmlns="http://www.opengis.net/kml/2.2")
    output.text = _HEADER_PADDING
    document = SubElement(output, "Document")
    field_names: set[str] = set()
    for number, (placemark, folder_names) in enumerate(_find_placemarks(root, "", contents), 1):
        location = f"features[{number}] ({placemark.findtext('name', '')[:60]})"
        fields = {data.get("name", ""): data.findtext("value") for data in placemark.iter("Data")}
        fields |= {data.get("name", ""): data.text for data in placemark.iter("SimpleData")}
        field_names.update(fields)
        if len(field_names) > MAX_FIELD_COUNT:
            raise contents.create_error(location, f"takes the file past the limit of {MAX_FIELD_COUNT} attributes")
        # GDAL overwrites a placemark's name or description with an attribute that is called the same.
        fields = {f"{key}_" if key.lower() in ("name", "description") else key: text for key, text in fields.items()}
        copy = SubElement(document, "Placemark")
        for tag in ("name", "description"):
            SubElement(copy, tag).text = placemark.findtext(tag)
        extended_data = SubElement(copy, "ExtendedData")
        for key, text in (fields | {FOLDER_FIELD: folder_names}).items():
            SubElement(SubElement(extended_data, "Data", name=key), "value").text = text
        geometries = [child for child in placemark if child.tag in _KML_GEOMETRIES]
        if _normalize_geometries(placemark, location, contents):
            if not geometries:
                raise contents.create_error(location, f"invalid geometry: expected {', '.join(_KML_GEOMETRIES)}")
            (copy if len(geometries) == 1 else SubElement(copy, "MultiGeometry")).extend(geometries)
    if len(document):
        with stage_dataset(contents, {".kml": ElementTree.tostring(output, "utf-8")}) as path:
            read_layer(contents, path, 0)


def _find_placemarks(element: Element, folder_names: str, contents: MapContents) -> Iterator[tuple[Element, str]]:
    if element.tag == "Placemark":
        yield element, folder_names
    elif element.tag in ("NetworkLink", "GroundOverlay"):
        contents.unused.append(f"{element.tag} ({element.findtext('name', '')[:60]}): links are not followed")
    elif element.tag in ("kml", "Document", "Folder"):
        for child in element:
            # The outermost Document is named after the file, and describes no single feature.
            is_layer = child.tag == "Folder" or (child.tag == "Document" and element.tag != "kml")
            suffix = f"\n{child.findtext('name', '')[:200]}" if is_layer else ""
            yield from _find_placemarks(child, (folder_names + suffix)[-500:], contents)


def _normalize_geometries(placemark: Element, location: str, contents: MapContents) -> bool:
    """Correct or refuse what GDAL would drop without a warning. Return whether there are any coordinates."""
    for parent in (placemark, *placemark.iter("MultiGeometry")):
        for ring in parent.findall("LinearRing"):  # Outside a Polygon, GDAL converts it to invalid WKB.
            ring.tag = "LineString"
    for polygon in list(placemark.iter("Polygon")):
        # Google Earth writes several holes in one innerBoundaryIs, of which GDAL reads only the first.
        for boundary in polygon.findall("innerBoundaryIs"):
            for ring in boundary[1:]:
                SubElement(polygon, "innerBoundaryIs").append(ring)
            del boundary[1:]
        outer_positions = polygon.findtext("outerBoundaryIs/LinearRing/coordinates")
        if outer_positions is None and polygon.findtext(".//coordinates", "").strip():
            raise contents.create_error(location, "invalid geometry: a Polygon needs outerBoundaryIs and LinearRing")
    has_coordinates = False
    for coordinates in placemark.iter("coordinates"):
        positions = " ".join((coordinates.text or "").split()).replace(" ,", ",").replace(", ", ",").split()
        if invalid := next((position for position in positions if not _KML_POSITION.fullmatch(position)), None):
            raise contents.create_error(location, f"{invalid[:60]} should be longitude,latitude with decimal points")
        coordinates.text = " ".join(positions)
        has_coordinates |= bool(positions)
    return has_coordinates


def _read_gpx(root: Element, contents: MapContents) -> None:
    output = Element("gpx", version="1.1", xmlns="http://www.topografix.com/GPX/1/1")
    output.text = _HEADER_PADDING
    output.extend(child for child in root if child.tag in _GPX_LAYERS)
    for element in output.iter():
        element[:] = [child for child in element if child.tag != "extensions"]
        if element.tag in ("wpt", "rtept", "trkpt"):
            for key in ("lat", "lon"):
                if not re.fullmatch(f"(?>{_NUMBER})", value := element.get(key, "").strip()):
                    raise contents.create_error(element.tag, f'{key}="{value[:60]}" should be decimal degrees')
            if re.fullmatch(f"(?>{_NUMBER})", elevation := element.findtext("ele", "").strip()):
                contents.vertex_altitudes_m.append(float(elevation))
    with stage_dataset(contents, {".gpx": ElementTree.tostring(output, "utf-8")}) as path:
        for tag, layer in _GPX_LAYERS.items():
            if output.find(tag) is not None:
                read_layer(contents, path, layer, layer, closed_lines_are_polygons=True)
