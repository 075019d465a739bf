"""Export of a run, a suite or a sweep as CSV, GeoJSON and QGroundControl plan files."""
