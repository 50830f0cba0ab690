"""Django's settings, from `SIMWEB_*` variables and the data folder. docs/settings.md lists them."""

import hashlib
import ipaddress
import os
import secrets
import socket
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dj_database_url

from simweb import environment as env
from simweb.up.folder import DataFolder, read_document, read_text

_package = Path(__file__).resolve().parent
_assets = _package / "bundled" if (_package / "bundled").is_dir() else _package.parent
_folder = DataFolder()

DATA = _folder.path.resolve()
DATA.mkdir(mode=0o700, parents=True, exist_ok=True)


def _secret_key() -> str:
    path = DATA / "secret_key"
    if not path.exists():
        # Linking is atomic, so parts that start together agree on one key.
        with tempfile.NamedTemporaryFile("w", dir=DATA) as draft, suppress(FileExistsError):
            draft.write(secrets.token_urlsafe(48))
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    return path.read_text().strip()


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def _own_names() -> list[str]:
    """The names that this machine answers to. Any other Host header is refused, against DNS rebinding."""
    names = ["localhost", "127.0.0.1", "[::1]", BIND]
    if not _is_loopback(BIND):
        import psutil

        names += [socket.gethostname(), socket.getfqdn()]
        families = (socket.AF_INET, socket.AF_INET6)
        names += [a.address for nic in psutil.net_if_addrs().values() for a in nic if a.family in families]
    return names


SECRET_KEY = env.text("SECRET_KEY") or _secret_key()
ENCRYPTION_KEY = env.text("ENCRYPTION_KEY")  # for people's secrets; see runs/secrets/encryption.py
DEBUG = env.flag("DEBUG")

BIND = env.text("BIND", "127.0.0.1")
PORT = env.whole("PORT", 8000)
PUBLIC_URL = env.text("PUBLIC_URL").rstrip("/")
# For links that are made outside a request. Empty until `simweb up` has first run.
OWN_URL = PUBLIC_URL or read_document(_folder.client_file).get("url", "")
WEB_PROCESSES = env.whole("WEB_PROCESSES", 1)
WEB_THREADS = env.whole("WEB_THREADS", 24)
TRUSTED_PROXIES = env.words("TRUSTED_PROXIES") or ["127.0.0.1", "::1"]
ALLOWED_HOSTS = [
    f"[{name}]" if ":" in name and not name.startswith("[") else name
    for name in [*_own_names(), *env.words("ALLOWED_HOSTS"), urlsplit(PUBLIC_URL).hostname]
    if name
]
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL] if PUBLIC_URL else []

REDIS_URL = env.text("REDIS_URL") or read_text(_folder.redis_url_file)
WORKER_REDIS_URL = env.text("WORKER_REDIS_URL")
# Keeps servers that share a Redis apart, including their cookies if they share a host name.
INSTALLATION = hashlib.sha256(b"installation" + SECRET_KEY.encode()).hexdigest()[:8]

HOST_TIMEOUT = env.number("HOST_TIMEOUT", 60)
MAX_WORKFLOW = env.size("MAX_WORKFLOW", "1MB")
MAX_WORKFLOW_DEPTH = env.whole("MAX_WORKFLOW_DEPTH", 40)
MAX_WORKFLOW_NODES = env.whole("MAX_WORKFLOW_NODES", 500_000)
MAX_TASKS = env.whole("MAX_TASKS", 1000)
MAX_UNITS = env.whole("MAX_UNITS", 10_000_000)
MAX_SUMMARY = env.size("MAX_SUMMARY", "16MiB")
MAX_LOG = env.size("MAX_LOG", "4GiB")
MAX_UPLOAD = env.size("MAX_UPLOAD", "64GiB")
MAX_SNAPSHOT = env.size("MAX_SNAPSHOT", "2GB")
MAX_SNAPSHOT_FILES = env.whole("MAX_SNAPSHOT_FILES", 200_000)
MAX_REQUEST_RATE = env.number("MAX_REQUEST_RATE", 300)
MIN_FREE_DISK = env.size("MIN_FREE_DISK", "100MB")
DATA_UPLOAD_MAX_MEMORY_SIZE = env.size("MAX_REQUEST", "64MiB")
DATA_UPLOAD_MAX_NUMBER_FIELDS = 10_000  # a bulk action's rows
# No form takes files. Otherwise anyone could fill the disk through the sign-in form.
FILE_UPLOAD_HANDLERS: list[str] = []

INSTALLED_APPS = [
    "runs",
    "django.contrib.admin.apps.SimpleAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_ace",
    "django_htmx",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "rest_framework",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "runs.middleware.content_security_policy",
    "runs.middleware.named_runs",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    # Every view needs a sign-in unless it says otherwise. The API's views check for themselves.
    "django.contrib.auth.middleware.LoginRequiredMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
]
ROOT_URLCONF = "simweb.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_assets / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

_database: dict[str, Any] = dict(dj_database_url.parse(env.text("DATABASE_URL", "sqlite://")))
if _database["ENGINE"].endswith("sqlite3"):
    if not env.text("DATABASE_URL"):
        _database["NAME"] = DATA / "simweb.sqlite3"
    # FULL, so that what was acknowledged survives a power cut. IMMEDIATE, so that a writer waits
    # its turn and never fails halfway.
    _database["OPTIONS"] = {
        "init_command": "PRAGMA journal_mode=WAL;PRAGMA synchronous=FULL;PRAGMA journal_size_limit=67108864",
        "transaction_mode": "IMMEDIATE",
        "timeout": 60,
    }
DATABASES = {"default": _database | {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

STORAGES = {
    "default": {"BACKEND": "runs.store.storage.DurableStorage", "OPTIONS": {"location": DATA / "blobs"}},
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}
CACHES = {
    "default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache", "OPTIONS": {"MAX_ENTRIES": 5000}}
}
LOGS = DATA / "logs"
CHANNEL_LAYERS = {
    "default": {
        # The list-based layer closes idle sockets and drops most of a burst.
        "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
        "CONFIG": {"hosts": [REDIS_URL], "prefix": f"simweb:{INSTALLATION}:"},
    }
}

STATIC_URL = "/static/"
STATICFILES_DIRS = [_assets / "static"]
STATICFILES_FINDERS = [
    "django.contrib.staticfiles.finders.FileSystemFinder",
    "django.contrib.staticfiles.finders.AppDirectoriesFinder",
    "simweb.static_finders.PlotlyFinder",
]
WHITENOISE_USE_FINDERS = True
WHITENOISE_ALLOW_ALL_ORIGINS = False

AUTH_USER_MODEL = "runs.Identity"
AUTHENTICATION_BACKENDS = ["runs.accounts.PasswordBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword", "NumericPassword")
]
LOGIN_URL = "/sign-in/"
LOGIN_REDIRECT_URL = "/"
SESSION_COOKIE_NAME = f"simweb_{INSTALLATION}"
SESSION_COOKIE_AGE = 30 * 86400
if PUBLIC_URL.startswith("https://"):
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    SECURE_HSTS_SECONDS = 365 * 86400
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
    # The local worker and client speak plain HTTP over loopback.
    SECURE_REDIRECT_EXEMPT = [r"^api/", r"^healthz", r"^metrics"]

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["runs.api.access.Bearer", "runs.api.access.Session"],
    "DEFAULT_PERMISSION_CLASSES": ["runs.api.access.IsIdentity"],
    "DEFAULT_THROTTLE_CLASSES": ["runs.api.access.RateLimit"],
    "DEFAULT_RENDERER_CLASSES": ["runs.api.rendering.StrictJSON"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "runs.api.rendering.FirstRenderer",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "runs.api.errors.handle",
    "URL_FORMAT_OVERRIDE": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "simweb",
    "DESCRIPTION": "Submit simulation workflows, follow them, and compare their results.",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "SERVE_INCLUDE_SCHEMA": False,
    "SERVE_PERMISSIONS": ["runs.api.access.IsIdentity"],
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "POSTPROCESSING_HOOKS": [],
}

EMAIL_HOST = env.text("EMAIL_HOST")
EMAIL_PORT = env.whole("EMAIL_PORT", 25)
EMAIL_HOST_USER = env.text("EMAIL_USER")
EMAIL_HOST_PASSWORD = env.text("EMAIL_PASSWORD")
EMAIL_USE_TLS = env.flag("EMAIL_TLS")
EMAIL_TIMEOUT = 20
DEFAULT_FROM_EMAIL = env.text("EMAIL_FROM", "simweb@localhost")

USE_I18N = False
TIME_ZONE = "UTC"
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "text": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"},
        "json": {"()": "simweb.log_format.JSONFormatter"},
    },
    "filters": {"secrets": {"()": "simweb.log_format.HideSignInLinks"}},
    "handlers": {
        "stderr": {
            "class": "logging.StreamHandler",
            "formatter": env.text("LOG_FORMAT", "text"),
            "filters": ["secrets"],
        }
    },
    "root": {"handlers": ["stderr"], "level": env.text("LOG_LEVEL", "WARNING").upper()},
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},
        # It would print a traceback each second for as long as Redis is away.
        "channels_redis.pubsub": {"level": "CRITICAL"},
    },
}
