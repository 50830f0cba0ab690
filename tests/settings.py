"""The real settings, on a throw-away data folder. SIMWEB_TEST_DATABASE_URL chooses PostgreSQL."""

import atexit
import os
import shutil
import tempfile

_folder = tempfile.mkdtemp(prefix="simweb-test-")
atexit.register(shutil.rmtree, _folder, ignore_errors=True)
_outside = dict(os.environ)
for _name in [name for name in os.environ if name.startswith("SIMWEB_")]:
    del os.environ[_name]
os.environ.update(SIMWEB_DATA=_folder, SIMWEB_DATABASE_URL=_outside.get("SIMWEB_TEST_DATABASE_URL", ""))

from simweb.settings import *  # noqa: E402, F403

os.environ.clear()
os.environ.update(_outside)

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True  # or every test client would list all static files first
