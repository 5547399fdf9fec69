"""Every test, in `tests/` and in the examples, runs with a scratch home and a clean environment."""

import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

# What uv, pip and npm need to reach a package index.
INDEX_VARIABLES = (
    "SSL_CERT_",
    "PIP_",
    "UV_",
    "NODE_EXTRA_CA_CERTS",
    "NPM_CONFIG_",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
)
KEPT_VARIABLES = ("PATH", "TMPDIR", "CI", "PYTEST_", "PYENV_", "REQUESTS_CA_BUNDLE", *INDEX_VARIABLES)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def clean_environment(request):
    with tempfile.TemporaryDirectory(prefix="runic-user-") as user, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if not name.upper().startswith(KEPT_VARIABLES)]:
            patch.delenv(name)
        patch.setenv("HOME", user)
        patch.setenv("RUNIC_HOME", os.path.join(user, "runic"))
        patch.setenv("LANG", "C.UTF-8")
        patch.setenv("UV_CACHE_DIR", str(request.config.cache.mkdir("uv")))
        patch.setenv("npm_config_cache", str(request.config.cache.mkdir("npm")))
        yield
