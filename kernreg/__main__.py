"""`python -m kernreg`."""

from kernreg.cli.app import main

main()
