"""Map files (GeoJSON, QGroundControl plans, KML, KMZ, GPX, shapefiles, GeoPackage) converted to scenario keys."""
