"""Running a generator over arrays: axes, planes, tiles and devices."""
