"""One reader for each scan format. They raise ValueError without the path, which `read.py` adds."""
