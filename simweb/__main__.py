import sys

from simweb.cli import main

if __name__ == "__main__":
    sys.exit(main())
