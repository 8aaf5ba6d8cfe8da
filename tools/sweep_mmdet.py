"""The same as `python -m tools.sweep`."""

from sweep.__main__ import main

if __name__ == "__main__":
    main()
