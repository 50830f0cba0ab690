#!/usr/bin/env python3
"""Django's commands, from a checkout. `simweb admin` does the same from an installation."""

import os
import sys

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "simweb.settings")
    execute_from_command_line(sys.argv)
