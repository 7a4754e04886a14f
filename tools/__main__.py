"""`python -m sonograde.tools` is the `sonograde` command."""

from sonograde.tools.cli import main

if __name__ == "__main__":
    main()
