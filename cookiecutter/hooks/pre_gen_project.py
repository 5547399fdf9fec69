"""Refuses a bad name. Answers come in URL-encoded, so that none can become code."""

import re
import sys
from urllib.parse import unquote

if not re.fullmatch("{{ cookiecutter._name_pattern }}", unquote("{{ cookiecutter.name | urlencode }}")):
    sys.exit("{{ cookiecutter._name_rule }}")
