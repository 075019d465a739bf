"""The live view: the map in a browser while a run is in progress."""
