"""`python -m napari_prl` is the `napari-prl` command."""

from napari_prl.cli import main

if __name__ == "__main__":
    main()
