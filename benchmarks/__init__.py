"""Benchmarks beside the peers. Run them with `tox -e bench`."""
